"""The search for a classifier: ridge heads on frozen DINOv2, against a DINOv2 that is tuned."""
