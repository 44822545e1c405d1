"""How PaddleX calls each task's transforms: tuples of arrays, to and from our Samples."""
