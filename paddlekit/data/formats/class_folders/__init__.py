"""A folder for each class. Almost any tree of images looks so, and so it takes most evidence."""
