"""Writes deployment folders, and proves each by running it. Only tracing needs Paddle."""
