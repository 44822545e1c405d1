"""PaddleX 2.1's calls, translated to ours. `paddlekit.v2` publishes them."""
