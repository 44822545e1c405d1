"""Keeps what identifies a user's images and folders out of the files that get shared."""
