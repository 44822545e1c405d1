"""`paddlekit.SAM`."""

from pathlib import Path

from paddlekit.errors import ModelError
from paddlekit.inference.result import Result
from paddlekit.io.files import checksum
from paddlekit.io.imaging.images import ImageSource
from paddlekit.outlining.encoded import EncodedImage
from paddlekit.outlining.network import Network
from paddlekit.outlining.prompts import Numbers
from paddlekit.outlining.published import CONFIGS, WEIGHTS, from_transformers, name_of_size
from paddlekit.runtime import checks
from paddlekit.runtime.names import PathLike, SamSize
from paddlekit.weights.state import State, load_state, read_state


class SAM:
    """Segment Anything 2.1, which outlines an object from a box or from clicks.

    Args:
        size: 'tiny', 'small', 'base_plus' or 'large'.
        weights: A `model.safetensors` of that size as transformers saves it, or its folder. By
            default the published one is downloaded.
        amp: Whether to compute in bfloat16 on a CPU that has it, which is twice as fast.

    Example:
        >>> result = pdx.SAM()("photo.jpg", boxes=[[10, 10, 60, 50]])
    """

    def __init__(
        self, size: SamSize = "tiny", *, weights: PathLike | None = None, amp: bool = True
    ) -> None:
        self.size = checks.one_of("size", size, CONFIGS)
        published = WEIGHTS[self.size]
        if weights is None:
            state, source, self.sha256 = published.load(), published.name, published.sha256
        else:
            path = Path(weights, published.file) if Path(weights).is_dir() else Path(weights)
            state, source, self.sha256 = _converted(path), str(path), checksum(path)
        self._network = Network(CONFIGS[self.size], amp)
        load_state(self._network, state, source)

    @property
    def name(self) -> str:
        return name_of_size(self.size)

    def encode(self, image: ImageSource) -> EncodedImage:
        """Keep an image for many calls of `outline`, of which only the first is slow.

        Args:
            image: A path, or a BGR array.

        Example:
            >>> photo = pdx.SAM().encode("photo.jpg")
            >>> result = photo.outline(clicks=[30, 30], negative_clicks=[50, 30])
        """
        return EncodedImage(self._network, image)

    def __call__(
        self,
        image: ImageSource,
        boxes: Numbers | Result | None = None,
        clicks: Numbers | None = None,
        negative_clicks: Numbers | None = None,
        *,
        tidy: bool = False,
    ) -> Result:
        """Outline objects in one image. The prompts are those of `encode(image).outline`."""
        return self.encode(image).outline(boxes, clicks, negative_clicks, tidy=tidy)

    def __repr__(self) -> str:
        return f"<SAM 2.1 {self.size}>"


def _converted(path: Path) -> State:
    if not path.is_file():
        raise ModelError(f"{path} does not exist. Check the path.")
    try:
        return from_transformers(read_state(path))
    except (KeyError, ValueError) as error:
        raise ModelError(
            f"{path} does not hold SAM 2 as transformers saves it ({error})."
        ) from error
