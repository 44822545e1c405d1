"""Video files, cameras and network streams."""
