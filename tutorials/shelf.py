"""Name each object on a shelf: a detector finds the boxes, and a recognizer names them.

python shelf.py [DETECTOR GALLERY PHOTO]. GALLERY has a folder of photos for each product. The
detector need only find "a product", so it stays as it is when the products change. Without
arguments, this trains one on generated pictures.
"""

import collections
import sys
from pathlib import Path

import cv2

import paddlekit as pdx
from paddlekit.datasets.generated import generate_scenes

if len(sys.argv) > 1:
    detector, gallery, photo = pdx.load_model(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])
else:
    scenes, gallery = generate_scenes("output/scenes"), Path("output/products")
    sizes = {"epochs": 4, "image_size": 96, "batch_size": 8}
    detector = pdx.train(scenes, backbone="ResNet18", save_dir="output/detector", **sizes)
    photo = scenes / "JPEGImages/val_002.png"
    # A gallery works best if its photos are cut as the detector cuts them. It gets no crosses.
    for result in pdx.predict(detector, sorted(scenes.glob("JPEGImages/train_00*.png"))):
        for name in ("circle", "triangle"):
            (gallery / name).mkdir(parents=True, exist_ok=True)
            for crop in result[name][:1].crops(margin=4):
                cv2.imwrite(str(gallery / name / result.path.name), crop)

recognizer = pdx.train(gallery, task="recognition", save_dir="output/recognizer")

found = detector(photo)
crops, picture = found.crops(margin=4), found.image
named = list(pdx.predict(recognizer, crops))
for box, own in zip(found.boxes.round().astype(int).tolist(), named, strict=True):
    print(f"{box}: {own.verdict!r}, most like {own.nearest[0].file}")
    cv2.rectangle(picture, box[:2], box[2:], (0, 255, 0))
    cv2.putText(picture, own.verdict, box[:2], cv2.FONT_HERSHEY_PLAIN, 0.8, (0, 255, 0))
cv2.imwrite("output/shelf.png", picture)
print(dict(collections.Counter(own.verdict for own in named)), "of", recognizer.labels)

# One crop is enough to teach it a new product.
unknown = [crop for crop, own in zip(crops, named, strict=True) if own.verdict == "unknown"]
if unknown:
    recognizer.add_class("new product", unknown[0])
    print([own.verdict for own in pdx.predict(recognizer, crops)])
