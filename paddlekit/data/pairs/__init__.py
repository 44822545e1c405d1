"""Pairs of images: before and after, or a part beside its reference."""
