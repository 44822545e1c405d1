"""Records of published weights, and their download into the user's cache."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from paddlekit.errors import ModelError
from paddlekit.utils import logging, stack
from paddlekit.weights.state import State, read_state

CACHE_VARIABLE = "PADDLEKIT_HOME"


@dataclass(frozen=True)
class Weights:
    """A published file, what it expects as input, and how its names map to ours.

    It is on the Hugging Face Hub, unless it has a `host`, from which the user fetches it.
    """

    repository: str
    licence: str
    convert: Callable[[State], State]
    file: str = "model.safetensors"
    colour_order: str = "RGB"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    host: str | None = None

    @property
    def address(self) -> str:
        if self.host:
            return f"{self.host}/{self.file}"
        return f"https://huggingface.co/{self.repository}/resolve/main/{self.file}"

    @property
    def manual_path(self) -> Path:
        """Where someone without a network puts the file."""
        home = os.environ.get(CACHE_VARIABLE) or Path.home() / ".cache" / "paddlekit"
        return Path(home, "weights", self.repository, self.file)

    def fetch(self) -> Path:
        """The file on disk. No request is made if it is there already."""
        if self.manual_path.is_file():
            return self.manual_path
        if self.host:
            raise ModelError(
                f"This version does not download from {self.repository}. Fetch {self.address} and "
                f"put it at {self.manual_path}, or pass its path as pretrain_weights."
            )
        stack.require("huggingface_hub")
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(self.repository, self.file)
        if isinstance(cached, str):
            return Path(cached)
        logging.info(f"Downloading {self.repository} (licence {self.licence}).")
        try:
            return Path(huggingface_hub.hf_hub_download(self.repository, self.file))
        except Exception as error:  # the hub's HTTP client, and so its errors, vary by version
            raise ModelError(
                f"Can't download the pretrained weights ({type(error).__name__}). Fetch "
                f"{self.address} elsewhere and put it at {self.manual_path}."
            ) from error

    def load(self) -> State:
        return self.convert(read_state(self.fetch()))
