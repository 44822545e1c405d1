"""The HTTP server that `paddlekit serve` runs."""
