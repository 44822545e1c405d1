"""The one prediction path, whichever runner holds the network."""
