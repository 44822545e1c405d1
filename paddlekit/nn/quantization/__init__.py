"""Fake quantization: a float network that computes what its int8 export will."""
