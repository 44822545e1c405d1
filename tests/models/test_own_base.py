"""A user's model that names only its `model_type`, as PaddleX's own models do."""

import pytest

from paddlekit import tasks
from paddlekit.models.base import BaseAPI


@pytest.mark.parametrize("name", ["cls", "det", "seg"])
def test_it_gets_the_usual_decoder_of_that_type(name):
    task = tasks.named(name)
    own = type(f"Own_{name}", (BaseAPI,), {"model_type": task.model_type, "__module__": __name__})
    assert own.decoder_class is task.decoders[0]
