"""Which images train a model and which score it. docs/splits.md has the rules."""
