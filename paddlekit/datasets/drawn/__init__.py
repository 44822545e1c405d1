"""The files of labelling tools, which hold drawn shapes and tags for any task."""
