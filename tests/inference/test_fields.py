"""A field that is declared outside the package reaches every part that handles objects."""

import csv
import io
import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest
from counts_support import Model, decoder, discs, fixed, grid, one_file, patches_in

from paddlekit.det import transforms as T
from paddlekit.inference.export_graph import graph_for
from paddlekit.preprocessing import geometry
from paddlekit.serving import schemas
from paddlekit.structures.fields import Field
from paddlekit.structures.sample import Instances, Sample
from paddlekit.structures.standard_fields import Points
from paddlekit.tasks.cls.result import ClassResult
from paddlekit.tasks.det.decoder import Detection, EndToEndBoxes
from paddlekit.tasks.det.graph import BoxGraph
from paddlekit.workflows.saved_results import Sheet

AGE = Field("age", "In years.")
EYES = Points("eyes", "The left eye and the right one.", mirrored=(1, 0))
SIDE = 64


class Faces(Detection):
    output_names = ("boxes", "scores", "age", "eyes")
    fields = (AGE, EYES)


class FinalFaces(EndToEndBoxes, Faces):
    decoding, output_names = "final_faces", ("boxes", "scores", "class_ids", "age", "eyes")


class FaceGraph(BoxGraph, of=Faces):
    def end_to_end_decoder(self):
        return FinalFaces(self.card)


def portrait(age):
    """The left eye is red, the right one green, and the face's blue is its age."""
    image = np.zeros((80, 120, 3), np.uint8)
    image[20:60, 30:90, 2] = age
    image[30:40, 40:50, 0] = image[30:40, 70:80, 1] = 255
    fields = {AGE: np.array([age], float), EYES: np.float32([[[45, 35, 1], [75, 35, 1]]])}
    face = Instances(np.float32([[30, 20, 90, 60]]), np.zeros(1, int), fields=fields)
    return Sample.of(image, instances=face)


def eyes_seen(sample):
    """Each visible eye's number, its face's age, and the colour of the image there."""
    objects = sample.objects
    for age, eyes in zip(objects.fields[AGE], objects.fields[EYES], strict=True):
        for number, (x, y, weight) in enumerate(eyes):
            if weight:
                row, column = np.minimum([y, x], np.subtract(sample.size[::-1], 1)).astype(int)
                yield number, age, sample.image[row, column]


@pytest.mark.parametrize(
    ("move", "channels"),
    [
        (lambda s: geometry.resize(s, (60, 160)), [0, 1]),
        (lambda s: geometry.rotate(s, 30), [0, 1]),
        (lambda s: geometry.place(s, 9, 4, (150, 99)), [0, 1]),
        (lambda s: geometry.flip(s, horizontal=True), [1, 0]),
        (lambda s: geometry.flip(geometry.flip(s, True), False), [0, 1]),
        (lambda s: geometry.crop(s, 10, 10, (50, 60)), [0]),
    ],
)
def test_points_follow_the_pixels_and_swap_in_a_mirror(move, channels):
    seen = list(eyes_seen(pickle.loads(pickle.dumps(move(portrait(40))))))
    assert [colour.argmax() for _, _, colour in seen] == channels
    assert {age for _, age, _ in seen} == {40}


@pytest.mark.parametrize("step", [T.Mosaic(), T.Cutmix(prob=1)])
def test_mixed_images_keep_each_value_with_its_object(step):
    mixed = [
        step.mix(portrait(40), lambda: portrait(90), np.random.default_rng(n)) for n in range(20)
    ]
    seen = [row for sample in mixed for row in eyes_seen(sample)]
    assert {age for _, age, _ in seen} == {40, 90}
    assert len(seen) < sum(2 * len(sample.objects) for sample in mixed)  # some were cut away
    right = [colour.argmax() == number and abs(colour[2] - age) < 1 for number, age, colour in seen]
    assert np.mean(right) > 0.95  # a point on a seam may fall on the pixel beyond it


def test_mixup_and_a_users_own_step_keep_them():
    blend = T.MixupImage().mix(portrait(40), lambda: portrait(90), np.random.default_rng(0))
    assert blend.objects.fields[AGE].tolist() == [40, 90]
    chain = T.Compose([lambda im, im_info, label_info: (im, im_info, label_info)])
    after = chain._run_step(chain.transforms[0], blend, np.random.default_rng(0))
    assert list(after.objects.fields[AGE]) == [40, 90] and EYES in after.objects.fields


def test_objects_that_lack_a_field_do_not_join_those_that_have_it():
    face = portrait(40).objects
    assert len(Instances.joined([Instances.none(), face]).fields[EYES]) == 1
    with pytest.raises(ValueError, match="1 age for 2"):
        Instances.joined([face, replace(face, fields={})])


def face_finder(images):
    """Finds each disc twice. The weaker copy has wrong fields, which NMS must drop with it."""
    shapes = (4,), (1,), (), (2, 3)
    boxes, scores, ages, eyes = (np.zeros((len(images), 64, *s), np.float32) for s in shapes)
    for number, image in enumerate(images):
        for row, (box, score) in enumerate(zip(*patches_in(image[0])[1:], strict=True)):
            x, y = (box[:2] + box[2:]) / 2
            boxes[number, [row, -1 - row]] = box
            scores[number, [row, -1 - row], 0] = score, 0.9 * score
            ages[number, row] = image[0, int(y), int(x)]
            eyes[number, row] = [x - 2, y, 1], [x + 2, y, 1]
    return [boxes, scores, ages, eyes]


@pytest.fixture(scope="module")
def crowd():
    """A tiled result, and the place of the face of each age."""
    centres, size = grid(8, 6, step=24)
    image = discs(centres, size)
    for number, centre in enumerate(centres.tolist()):
        cv2.circle(image, centre, 4, (150 + number,) * 3, -1)
    model = Model(decoder(Faces, SIDE, labels=["face"]), face_finder)
    return model(image, tile=SIDE), {150 + n: centre + 0.5 for n, centre in enumerate(centres)}


def test_they_survive_nms_and_tiling_into_a_result(crowd):
    result, places = crowd
    assert sorted(result.age) == sorted(places) and list(result.fields) == ["age", "eyes"]
    wanted = np.array([places[age] for age in result.age])[:, None] + [[-2, 0], [2, 0]]
    assert np.allclose(result.eyes[..., :2], wanted)
    assert result[result.age > 190].eyes.shape == (7, 2, 3)
    with pytest.raises(AttributeError, match="nose"):
        _ = result.nose


def test_they_are_written_and_drawn(crowd):
    result, places = crowd
    rows = list(csv.DictReader(io.StringIO(Sheet().lines("a.png", result.to_rows()))))
    assert {float(r["age"]): float(r["eyes_1_x"]) - 2 for r in rows} == {
        age: x for age, (x, _) in places.items()
    }
    entries = result.to_json()
    assert [entry["eyes"] for entry in entries] == result.eyes.tolist()
    assert decoder(Faces, SIDE).to_paddlex(result) == entries
    answer = {"width": 1, "height": 1, "predictions": entries}
    assert schemas.answer_with(Faces.fields)(**answer).model_dump(exclude_unset=True) == answer
    x, y, _ = result.eyes[0, 0].astype(int)
    assert np.ptp(result[:1].plot()[y, x]) > 100  # the disc is grey, and the dot has a colour


def test_they_are_outputs_of_a_one_file_export():
    own, photo = decoder(Faces, SIDE), np.zeros((128, 128, 3), np.uint8)
    outputs = [part[0] for part in face_finder(discs(*grid(4, 4)).transpose(2, 0, 1)[None])]
    expected, found = Model(own, fixed(outputs))(photo), one_file(own, outputs)(photo)
    actual = FinalFaces(own.card).result(list(found.values()), Sample.of(photo))
    assert len(actual) == 16 and actual.eyes.max() > 100  # in the photo's own pixels
    assert graph_for(own).result_mismatch(expected, actual) is None
    found["eyes"] += 1
    shifted = FinalFaces(own.card).result(list(found.values()), Sample.of(photo))
    assert graph_for(own).result_mismatch(expected, shifted)


def test_rows_of_classes_take_fields_too():
    nearest = {Field("nearest", item_type=str): np.array([["a.jpg", "b.jpg"], ["c.jpg", "d.jpg"]])}
    best = ClassResult.ranked(np.array([0.2, 0.8]), np.array(["cat", "dog"]), (9, 9), nearest)[0]
    assert best.to_json()[0]["nearest"] == ["c.jpg", "d.jpg"]
    assert best.to_rows()[0]["nearest_1"] == "d.jpg"
