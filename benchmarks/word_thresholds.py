"""How well OWL-ViT's thresholds are chosen, on a labelled folder's training images.

python benchmarks/word_thresholds.py ../shared/data/cards_det --find "playing card" --images 110

It prints each word's F1 at a fixed threshold, at the chosen one and at the best one, and that of
the drafts with no labels and with a few. The few are left out of every score. It then asks for
things that the images lack. One word that is no class of the folder stands for all of its objects.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import paddlekit as pdx
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.runtime.tables import table
from paddlekit.tasks.det.owlvit.encoded import Encoded
from paddlekit.tasks.det.owlvit.text import embed_phrases
from paddlekit.tasks.det.word_boxes import RAW, objects_in, passing, words_to_split
from paddlekit.tasks.det.word_thresholds import choose, tally
from paddlekit.workflows.finding.adapting import adapted
from paddlekit.workflows.finding.known import Known, classes_evenly, known_in

ABSENT = ["giraffe", "raccoon", "dog", "airplane", "fire hydrant", "zebra", "horse", "umbrella"]
ABSENT += ["traffic light", "violin", "toothbrush", "forklift", "bird", "boat", "teddy bear"]
ABSENT += ["stop sign", "elephant", "motorcycle", "sheep", "hammer"]


def drafts_for(images, queries, truths):
    """`queries` has those of each image, and `truths` the labels of the first ones."""
    raw = [RAW(own.boxes, own.scores(q)) for own, q in zip(images, queries, strict=True)]
    splits = words_to_split(raw, count := len(queries[0]))
    found = [objects_in(own, splits).found for own in raw]
    least = [own.threshold if own.is_found else np.inf for own in choose(found, count, truths)]
    return [passing(own, np.array(least)) for own in found]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--find", required=True)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--labelled", type=int, default=10)
    parser.add_argument("--keep", type=Path, help="A folder for the network's outputs.")
    asked = parser.parse_args()
    model = pdx.load_model("OWLViT", find=asked.find)
    names, found = model.labels, read_folder(asked.data, LabelKind.OBJECTS)
    entries = found.splits["train"]
    rows = np.unique(np.linspace(0, len(entries) - 1, asked.images).round().astype(int))
    known = known_in(found, names) or {
        image: Known(own.renamed(dict.fromkeys(found.labels, names[0])), frozenset(names))
        for image, own in entries
    }
    known = {entries[row][0]: known[entries[row][0]] for row in rows}
    files, images = classes_evenly(known, len(known)), []
    with tempfile.TemporaryDirectory() as folder:
        for file in files:
            if not (path := Path(asked.keep or folder, f"{file.stem}.npz")).exists():
                next(model.encode([file])).save(path)
            images.append(Encoded.load(path))
    truths, few = [known[file].truth(names) for file in files], asked.labelled

    plain = [model.candidates(image) for image in images]
    fitted = adapted(model.queries, images[:few], truths[:few])
    taught = fitted.unseen + [fitted.queries] * (len(images) - few)
    drafts = drafts_for(images, [model.queries] * len(images), [])
    better = drafts_for(images, taught, truths[:few])
    choices = zip(choose(plain, len(names)), choose(plain, len(names), truths[:few]), strict=True)
    lines = [["word", "0.1", "0.2", "chosen", "by labels", "best", "drafts", "drafts by labels"]]
    for word, (alone, by_labels) in enumerate(choices):
        own, *rest = (tally(word, part[few:], truths[few:]) for part in (plain, drafts, better))
        f1 = [own.f1(least) for least in (0.1, 0.2, alone.threshold, by_labels.threshold)]
        f1 += [own.f1(own.scores).max(initial=0), *(other.f1(0.0) for other in rest)]
        lines.append([names[word], *(f"{value:.2f}" for value in f1)])
    print("\n".join(table(lines)))

    whole, single, fixed = [], 0, 0
    for word, query in zip(ABSENT, embed_phrases(ABSENT), strict=True):
        boxes = [RAW(image.boxes, image.scores(query[None])) for image in images]
        whole += [word] if choose(boxes, 1)[0].is_found else []
        single += sum(choose([own], 1)[0].is_found for own in boxes)
        fixed += any((own.confidence >= 0.1).any() for own in boxes)
    print(
        f"Of {len(ABSENT)} absent words, it found {whole or 'none'}, and a threshold of 0.1 finds "
        f"{fixed}. With one image at a time, it found {single} of {len(ABSENT) * len(images)}."
    )


if __name__ == "__main__":
    main()
