"""What paddlekit keeps on disk between runs: receipts for its outputs, and caches."""
