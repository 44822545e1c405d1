"""The labelling loop: drafts to correct, labels to doubt, and whether a new model is better."""
