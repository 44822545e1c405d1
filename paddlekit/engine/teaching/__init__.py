"""Learning from a teacher: another model, for the same classes."""
