"""`pdx.embed`, for each kind of source and of model."""

import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
from backbone_support import REPLACED, ShallowClassifier
from PIL import Image
from support import TESTS, nn

import paddlekit as pdx
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.pipeline import PREDICT_BATCH
from paddlekit.inference.probes import texture
from paddlekit.io.imaging.images import write_image
from paddlekit.workflows import embedding

pytestmark = pytest.mark.usefixtures("shallow_backbone")
RELEASED = TESTS / "stored/release-6d41a4e/models"


def photo(seed, size=(80, 60)):
    return texture(np.random.default_rng(seed), *size, 3).astype(np.uint8)


def ready(model, transforms=pdx.cls.transforms):
    model.net_initialize(seed=0)
    model.test_transforms = transforms.Compose([transforms.Resize(64), transforms.Normalize()])
    return model


@pytest.fixture
def default(narrow_dinov2):
    embedding._published.cache_clear()
    yield
    embedding._published.cache_clear()


def test_each_form_of_an_image_gives_one_unit_vector(default, caplog):
    for number in range(2):
        write_image(Path(f"photos/{number}.png"), photo(number))
    Path("photos/broken.jpg").write_text("no photo")
    vectors = pdx.embed("photos")
    assert vectors.paths == [Path("photos/0.png"), Path("photos/1.png")]
    assert vectors.shape == (2, 64) and vectors.dtype == np.float32 and "broken.jpg" in caplog.text
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-6)
    forms = [photo(1), Image.open("photos/1.png"), Path("photos/1.png").read_bytes()]
    others = pdx.embed([*forms, photo(1).astype(np.uint16) * 257])
    np.testing.assert_allclose(others, vectors[[1] * 4], atol=2e-3)
    assert others.paths == [None] * 4 and np.abs(vectors[0] - vectors[1]).max() > 1e-2
    assert pdx.embed(photo(0)[..., 0]).shape == (1, 64)


def test_it_is_the_class_token(default):
    model = pdx.cls.DINOv2_small(2)
    model.net_initialize("IMAGENET")
    pixels = (photo(0, (224, 224))[..., ::-1] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    batch = pdx.runtime.stack.import_paddle().to_tensor(pixels.transpose(2, 0, 1)[None], "float32")
    token = model.net.backbone(batch)[-1].numpy()[0, 0]
    assert pdx.embed(photo(0, (224, 224)))[0] @ token / np.linalg.norm(token) > 0.9999


def test_paths_stay_with_the_whole_array_only():
    vectors = pdx.embed([photo(0), photo(1)], ready(ShallowClassifier(2)))
    assert pickle.loads(pickle.dumps(vectors)).frames == [None, None]
    assert {type(own) for own in (vectors[::-1], vectors @ vectors.T, vectors + 1)} == {np.ndarray}
    assert isinstance(vectors.sum(), np.float32)


def test_pages_are_numbered():
    first, second = (Image.fromarray(photo(number)) for number in range(2))
    first.save("pages.tif", save_all=True, append_images=[second])
    assert pdx.embed("pages.tif", ready(ShallowClassifier(2))).frames == [0, 1]


def test_only_a_batch_of_images_is_held(monkeypatch):
    held, most, own_copy = [], [0], pdx.workflows.prediction.own_copy

    def watched(image):
        held.append(weakref.ref(copy := own_copy(image)))
        most[0] = max(most[0], sum(own() is not None for own in held))
        return copy

    monkeypatch.setattr(pdx.workflows.prediction, "own_copy", watched)
    assert len(pdx.embed([photo(0)] * 6 * PREDICT_BATCH, ready(ShallowClassifier(2)))) == len(held)
    assert most[0] <= 3 * PREDICT_BATCH


def test_a_stream_is_answered_as_it_comes():
    def endless():
        while True:
            yield photo(0)

    model = ready(ShallowClassifier(2))
    vector, path, frame = next(pdx.embed(endless(), model, stream=True))
    assert np.array_equal(vector, pdx.embed(photo(0), model)[0]) and (path, frame) == (None, None)
    with pytest.raises(UsageError, match="stream=True"):
        pdx.embed(0, model)
    with pytest.raises(DataError, match="no images"):
        pdx.embed([], model)


def test_a_detector_and_a_segmenter_describe_by_their_backbones():
    detector = ready(pdx.det.FCOS(2, REPLACED), pdx.det.transforms)
    detector.card.recipe = {"tile": 32, "tile_overlap": 8}
    for model in (detector, ready(pdx.seg.DeepLabv3p(2, REPLACED), pdx.seg.transforms)):
        vectors = pdx.embed([photo(0), photo(1), photo(0)], model)
        assert vectors.shape == (3, model.net.backbone.channels[-1])
        assert np.allclose(vectors[0], vectors[2]) and not np.allclose(vectors[0], vectors[1])


def test_a_checkpoint_and_its_predictor_agree():
    (model := ready(ShallowClassifier(2))).save_model("saved")
    for other in ("saved", pdx.deploy.Predictor("saved", use_gpu=False)):
        np.testing.assert_allclose(
            pdx.embed(photo(0), other), pdx.embed(photo(0), model), atol=1e-5
        )


def test_a_network_without_a_backbone_gives_its_widest_map():
    unet = ready(pdx.seg.UNet(2, width=4), pdx.seg.transforms)
    assert pdx.embed(photo(0), unet).shape == (1, 32)
    assert not any(layer._forward_post_hooks for layer in unet.net.sublayers())


def test_what_can_not_describe_an_image_says_so():
    class Dense(pdx.cls.BaseClassifier):
        def build_net(self):
            return nn.Sequential(nn.Flatten(), nn.Linear(3 * 64 * 64, 2))

    with pytest.raises(UsageError, match="Give its checkpoint"):
        pdx.embed(photo(0), RELEASED / "det/onnx")
    with pytest.raises(UsageError, match="no backbone"):
        pdx.embed(photo(0), ready(Dense(2)))
