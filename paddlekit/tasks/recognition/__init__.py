"""Recognition: classes that are known from a few stored photos each, and "unknown"."""
