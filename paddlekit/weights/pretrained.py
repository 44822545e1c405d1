"""Records of published weights, and their download into the user's cache."""

import contextlib
import functools
import itertools
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paddlekit.errors import DiskFullError, DownloadError, ModelError
from paddlekit.io import archives, downloads, workspaces
from paddlekit.io.files import checksum
from paddlekit.io.storage.home import CACHE_VARIABLE, cache_folder
from paddlekit.runtime import logging, stack
from paddlekit.weights import hub_resuming
from paddlekit.weights.state import State, read_state
from paddlekit.weights.training_data import IMAGENET, TrainingData

Step = dict[str, Mapping[str, object]]  # a transform's arguments under its name, as in model.yml
Steps = tuple[Step, ...]
_ARCHIVED_FILE = "model.pdparams"
_LONGEST_TIMEOUT = 2_000_000  # seconds; Windows refuses a socket any more
_NEWEST = "main"
_HUB = "https://huggingface.co"


def _chosen_folder() -> Path | None:
    if own := getattr(sys.modules["paddlekit"], "pretrain_dir", None):
        return Path(own).expanduser()
    return cache_folder("weights") if os.environ.get(CACHE_VARIABLE) else None


def _fit_to_windows(settings: Any) -> None:
    """Turn off the links in the Hub's cache, which most Windows accounts may not make."""
    settings.HF_HUB_DISABLE_SYMLINKS = True
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):  # may be huge, for "never"
        setattr(settings, name, min(getattr(settings, name), _LONGEST_TIMEOUT))


@contextlib.contextmanager
def _from_mirror_alone(settings: Any) -> Iterator[None]:
    """Turn off `hf_xet` for a mirror, since it would fetch from the Hub's own store anyway."""
    was_disabled = getattr(settings, "HF_HUB_DISABLE_XET", False)
    settings.HF_HUB_DISABLE_XET = was_disabled or settings.ENDPOINT != _HUB
    try:
        yield
    finally:
        settings.HF_HUB_DISABLE_XET = was_disabled


def _is_refusal(error: BaseException) -> bool:
    """Whether a server answered that it won't give the file. Silence is not worth a second wait."""
    responses = (getattr(part, "response", None) for part in (error, error.__cause__))
    return any(getattr(response, "status_code", None) in (403, 404) for response in responses)


def centre_crop(short_size: int, side: int, smooth: str | None = None) -> Steps:
    """Build a classifier's `sizing`. `smooth` names Pillow's filter, if its publisher uses one."""
    resize: Step = {"ResizeByShort": {"short_size": short_size}}
    if smooth:
        resize = {"SmoothResize": {"size": short_size, "interp": smooth}}
    return resize, {"CenterCrop": {"crop_size": side}}


@dataclass(frozen=True)
class Weights:
    """A published file, what it expects as input, and how its names map to ours.

    It is on the Hugging Face Hub, unless it has a `host`. `accuracy` is its publisher's figure.
    `revision` is a commit on the Hub. A file with a `sha256` is checked wherever it is found.
    """

    repository: str
    licence: str
    convert: Callable[[State], State]
    file: str = "model.safetensors"
    colour_order: str = "RGB"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    host: str | None = None
    accuracy: str | None = None
    revision: str = _NEWEST
    sha256: str | None = None
    data: TrainingData = IMAGENET
    sizing: tuple[Step, ...] = centre_crop(256, 224)
    """The transforms that the publisher applies before Normalize."""
    padding: int | None = None
    """The stride to which the publisher pads after Normalize."""
    resumable: bool = False
    """Whether a stopped download from the Hub goes on later, as suits a large file with a hash."""

    @property
    def transforms(self) -> list[Step]:
        normalise: Step = {"Normalize": {"mean": list(self.mean), "std": list(self.std)}}
        padding: list[Step] = (
            [{"Padding": {"coarsest_stride": self.padding}}] if self.padding else []
        )
        return [*self.sizing, normalise, *padding]

    @property
    def name(self) -> str:
        is_main_file = not self.host and self.file == Weights.file
        return self.repository if is_main_file else f"{self.repository}'s {self.file}"

    @property
    def address(self) -> str:
        if self.host:
            return f"{self.host}/{self.file}"
        return f"{_HUB}/{self.repository}/resolve/{self.revision}/{self.file}"

    @property
    def manual_path(self) -> Path:
        """The path at which someone without a network should put the file."""
        folder = _chosen_folder() or Path.home() / ".cache" / "paddlekit" / "weights"
        return folder / self.repository / self.file

    def fetch(self) -> Path:
        """Return the file's path on disk, after downloading it if it is not there yet."""
        if self.manual_path.is_file():
            return self._verified(self.manual_path)
        try:
            if self.host is None:
                return self._from_hub()
            logging.info(f"Downloading {self.name} (licence {self.licence}).")
            return downloads.fetch(downloads.mirrored(self.address), self.manual_path, self._check)
        except DiskFullError as error:  # no DownloadError, after which other weights would be used
            raise DiskFullError(f"{error} {CACHE_VARIABLE} says where weights go.") from error
        except (DownloadError, OSError) as error:
            raise DownloadError(
                f"{error} Fetch {self.address} elsewhere and put it at {self.manual_path}."
            ) from error

    def _from_hub(self) -> Path:
        stack.require("huggingface_hub")
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        import huggingface_hub

        own = (folder := _chosen_folder()) and folder / "hub"
        # The same bytes may be filed under a later commit, in a cache or on a mirror.
        revisions = (self.revision, _NEWEST) if self.sha256 else (self.revision,)
        for revision, cache in itertools.product(revisions, (own, None)):
            cached = huggingface_hub.try_to_load_from_cache(
                self.repository, self.file, cache, revision
            )
            if isinstance(cached, str) and revision == self.revision:
                return self._verified(Path(cached))
            if isinstance(cached, str) and checksum(Path(cached)) == self.sha256:
                return Path(cached)
        if downloads.is_offline():
            raise DownloadError("Downloads are switched off.")
        logging.info(f"Downloading {self.name} (licence {self.licence}).")
        if sys.platform == "win32":
            _fit_to_windows(huggingface_hub.constants)
        place = self.repository, self.file
        download: Callable[..., str | Path] = (
            functools.partial(hub_resuming.download, *place, self.manual_path, self._check_part)
            if self.resumable
            else functools.partial(huggingface_hub.hf_hub_download, *place, cache_dir=own)
        )
        store = Path(own or huggingface_hub.constants.HF_HUB_CACHE)
        with _from_mirror_alone(huggingface_hub.constants), workspaces.naming_full_disk(store):
            try:
                try:
                    path = download(revision=self.revision)
                except Exception as error:
                    if not (self.sha256 and _is_refusal(error)):
                        raise
                    path = download(revision=_NEWEST)
            except Exception as error:  # the hub's HTTP client, and so its errors, vary by version
                if workspaces.is_disk_full(error) or isinstance(
                    error, DownloadError | DiskFullError
                ):
                    raise
                kind = type(error).__name__
                raise DownloadError(f"Can't download {self.name} ({kind}).") from error
        return self._verified(Path(path))

    def _verified(self, path: Path) -> Path:
        """Check the SHA-256.

        A mismatch is a ModelError, so that no other weights are tried instead.
        """
        if self.sha256 is None or (found := checksum(path)) == self.sha256:
            return path
        # In the Hub's cache `path` is a link, which would only be made again.
        raise ModelError(
            f"{path.resolve()} is not the published {self.name}: its SHA-256 is {found}, not "
            f"{self.sha256}. Delete it and try again, or fetch {self.address} elsewhere and put "
            f"it at {self.manual_path}. For other weights, give their path as pretrain_weights."
        )

    def _check_part(self, path: Path) -> None:
        if (found := checksum(path)) != self.sha256:
            raise DownloadError(
                f"What arrived is not the published {self.name}: its SHA-256 is {found}. Try again."
            )

    def _check(self, path: Path) -> None:
        self._read(self._verified(path))

    def _read(self, path: Path) -> State:
        if not self.file.endswith(".tar.gz"):
            return read_state(path)
        with archives.members_of(path) as members, workspaces.scratch() as scratch:
            for member in members:
                is_wanted = member.name.rpartition("/")[2] == _ARCHIVED_FILE
                if is_wanted and member.open and (source := member.open()):
                    with Path(scratch, _ARCHIVED_FILE).open("wb") as file:
                        shutil.copyfileobj(source, file)
                    return read_state(Path(scratch, _ARCHIVED_FILE))
        raise ModelError(f"{path} holds no {_ARCHIVED_FILE}. Fetch it again.")

    def load(self) -> State:
        return self.convert(self._read(self.fetch()))
