"""PaddleX's functions and classes that are built on the tasks. The facades publish them."""
