"""Small folders with keypoints, and their contents in a form that compares."""

from data_support import photo, write

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder

NAMES = ["nose", "tail"]


def read(root="data", wants=None, **options):
    return read_folder(root, context=ReadContext(wants_keypoints=wants, **options))


def poses(found):
    """Each image's objects: the class, and each point's place, with True after a hidden one."""

    def place(point):
        return round(point.x, 2), round(point.y, 2), *[True] * point.is_hidden

    return {
        image.stem: [(o.name, {p.name: place(p) for p in o.keypoints}) for o in own.objects]
        for image, own in found.entries
    }


def coco(*records, root="data", name="annotations.json", size=(100, 80), more=(), **category):
    photo(f"{root}/a.png")
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": size[0], "height": size[1]}],
        "categories": [{"id": 1, "name": "mouse", "keypoints": NAMES, **category}, *more],
        "annotations": [
            {"id": number, "image_id": 1, "category_id": 1, "bbox": [10, 10, 50, 50], **record}
            for number, record in enumerate(records, 1)
        ],
    }
    write(f"{root}/{name}", content)
