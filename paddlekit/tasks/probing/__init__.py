"""Quick tests on samples of the training images, by which a recipe fits itself to the data."""
