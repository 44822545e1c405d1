"""What the decoder must know of particular formats: transparency, pages and containers."""
