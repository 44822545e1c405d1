import numpy as np
import pytest
from parity_support import TOLERANCE, relative_error
from support import plant_change, run_script

import paddlekit as pdx
from paddlekit.cls import transforms as T

pytestmark = [pytest.mark.slow, pytest.mark.parity]

TRANSFORMERS = """
import numpy as np, torch, transformers
network = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
np.save("logits.npy", network.eval()(torch.from_numpy(np.load("images.npy"))).logits.detach())
"""


def test_vits_published_weights_give_the_same_logits(peer, reference):
    paths = [peer("timm", "torch==2.13.0", "--no-deps timm"), peer("transformers", "transformers")]
    chain = T.Compose([T.ResizeByShort(224), T.CenterCrop(), T.Normalize([0.5] * 3, [0.5] * 3)])
    photos = sorted((reference / "data/clothing_cls/shoes").iterdir())[:2]
    np.save("images.npy", np.stack([chain(photo)[0].transpose(2, 0, 1) for photo in photos]))
    run_script(TRANSFORMERS, PYTHONPATH=":".join(map(str, paths[::-1])))
    model = pdx.cls.ViT_B16()
    model.net_initialize("IMAGENET")
    program = model.build_program(compile=False).test.raw_for_testing()

    def measure():
        return relative_error(program(np.load("images.npy")).numpy(), np.load("logits.npy"))

    print(f"ViT_B16: error {(error := measure()):.1e}")
    assert error < TOLERANCE
    plant_change(model.net)
    assert measure() > 10 * TOLERANCE
