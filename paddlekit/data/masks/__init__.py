"""Mask files: which image each belongs to, and which class each value stands for."""
