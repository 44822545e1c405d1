"""PaddleSeg's own networks write the checkpoints and the outputs that ours must match."""

import pytest
from parity_support import TOLERANCE, publish, relative_error, run_official
from support import plant_change

import paddlekit as pdx
from paddlekit.tasks.zoo import model_classes

pytestmark = pytest.mark.parity

QUICK = ["FastSCNN", "PPLiteSeg STDC1"]
FORMS = [
    f"{name} {key.partition(' for ')[2]}".strip()
    for name, model in model_classes("segmenter").items()
    for key in model.weights
    if key.startswith("CITYSCAPES")
]


def build(form, classes):
    family, _, variant = form.partition(" ")
    kind = getattr(pdx.seg, family)
    return kind(classes, **kind.published_arguments(variant))


@pytest.mark.parametrize(
    "form", [pytest.param(f, marks=[] if f in QUICK else pytest.mark.slow) for f in FORMS]
)
def test_official_checkpoint_gives_the_official_outputs(form, peer, mirror):
    shape = (3, 3, 193, 250) if form in QUICK else (3, 3, 97, 122)
    (images, expected), model = run_official("paddleseg", form, shape, peer), build(form, 5)
    publish(model.published_weights("CITYSCAPES"), mirror)
    model.net_initialize("CITYSCAPES")

    def measure():
        found = model.build_program(compile=False).test.raw_for_testing()(images[:, ::-1].copy())
        return relative_error(
            (found[0] if isinstance(found, list) else found).numpy(), expected["logits"]
        )

    print(f"{form}: error {(error := measure()):.1e}")
    assert error < TOLERANCE
    plant_change(model.net)
    assert measure() > max(TOLERANCE, 10 * error)
    build(form, 2).net_initialize("CITYSCAPES")
