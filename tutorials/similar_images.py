"""Find the images that are most like one, and the duplicates in a folder.

python similar_images.py [FOLDER]. Without a folder, it runs on generated pictures.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

import paddlekit as pdx
from paddlekit.datasets.generated import generate_shapes

DUPLICATE = 0.98  # A copy that was resized or saved again is at least this similar.
BLOCK = 1024  # Comparing all rows at once would take memory for every pair.

if len(sys.argv) > 1:
    folder = Path(sys.argv[1])
else:
    folder = generate_shapes("output/pictures", train=6, val=0, side=224)
    original = cv2.imread(str(folder / "cross/train_000.png"))
    cv2.imwrite(str(folder / "cross/copy.bmp"), cv2.add(original, 6))

vectors = pdx.embed(folder)
paths = vectors.paths

# The vectors have a length of 1, so a product of two is their cosine similarity.
similarities = vectors @ vectors[-1]
print(f"Most like {paths[-1]}:")
for row in np.argsort(-similarities)[1:4]:
    print(f"  {similarities[row]:.3f}  {paths[row].name} in {paths[row].parent.name!r}")

print("Duplicates:")
for start in range(0, len(vectors), BLOCK):
    block = np.triu(vectors[start : start + BLOCK] @ vectors[start:].T, 1)
    for first, second in np.argwhere(block >= DUPLICATE):
        print(f"  {block[first, second]:.3f}  {paths[start + first]} and {paths[start + second]}")
