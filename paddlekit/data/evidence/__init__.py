"""Weighs what a dataset shows of itself, where its labels could be read in two ways."""
