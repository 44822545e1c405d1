"""The training options. They load nothing heavy, so that `--help` stays quick."""
