"""`paddlekit.v2` gives the pixels and boxes that PaddleX 2.1's own code gives."""

import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
from support import TESTS, script_environment

import paddlekit.v2 as pdx

SCRIPT = TESTS / "oracles/paddlex2_transforms.py"


@pytest.mark.parity
@pytest.mark.slow
def test_transforms_a_dataset_and_a_checkpoint(peer, scenes):
    packages = peer("paddlex2", "--no-deps paddlex==2.1.0")
    # Run by its path, the other oracles beside it would hide the packages of their names.
    command = f"import runpy; runpy.run_path({str(SCRIPT)!r}, run_name='__main__')"
    environment = script_environment(PYTHONPATH=f"{TESTS}{os.pathsep}{packages}")
    subprocess.run(
        [sys.executable, "-c", command, scenes, "theirs.npz"], env=environment, check=True
    )
    theirs, calls, model = (
        np.load("theirs.npz"),
        runpy.run_path(str(SCRIPT)),
        pdx.load_model("theirs"),
    )
    assert type(model) is pdx.seg.UNet and model.labels == ["a", "b", "c"]
    ours = calls["outputs"](pdx, str(scenes)) | calls["predicted"](model, scenes)
    assert list(ours) == list(theirs)
    for name, array in ours.items():
        assert (array.dtype == np.uint8) == (theirs[name].dtype == np.uint8), name
        np.testing.assert_allclose(array, theirs[name], atol=1e-4, err_msg=name)
