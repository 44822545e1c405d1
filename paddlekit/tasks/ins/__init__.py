"""Instance segmentation: detection, with a mask for each object."""
