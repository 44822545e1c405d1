"""The files in a dataset's folder: what each is for, and which belong together."""
