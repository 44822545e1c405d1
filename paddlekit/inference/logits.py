"""Between probabilities and logits, for networks that give only one of the two."""

import numpy as np

_LEAST = 1e-8


def softmax(logits: np.ndarray, axis: int) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)


def log_of(probabilities: np.ndarray) -> np.ndarray:
    """The logits of a softmax up to a constant, and finite for a probability of 0."""
    return np.log(np.maximum(probabilities, _LEAST))
