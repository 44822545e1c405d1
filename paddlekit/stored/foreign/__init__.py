"""Translates the files of other tools' exports into what a model.yml of ours would say."""
