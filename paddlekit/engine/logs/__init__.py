"""The hooks that record a run: for a person, as a table with curves, and for VisualDL."""
