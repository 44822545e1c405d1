"""PaddleX's functions that build and arrange the transforms for a type of model."""

from paddlekit import tasks
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.transform_set import Entries


def build_transforms(model_type: str, transforms_info: Entries, to_rgb: bool = True) -> Chain:
    """Build a `Compose` from the `Transforms` entries of a model.yml.

    Args:
        model_type: 'classifier', 'detector' or 'segmenter'.
        transforms_info: A list of {name: arguments}.
        to_rgb: Whether images are turned from BGR to RGB first.

    Example:
        >>> entries = [{"CenterCrop": {"crop_size": 32}}]
        >>> steps = pdx.transforms.build_transforms("classifier", entries)
    """
    return tasks.of_model_type(model_type).transforms.build(transforms_info, to_rgb)


def arrange_transforms(
    model_type: str, class_name: str, transforms: Chain, mode: str = "train", input_channel: int = 3
) -> None:
    """End `transforms`, in place, with the Arrange step for this type of model and mode.

    Args:
        model_type: 'classifier', 'detector' or 'segmenter'.
        class_name: The model's class, such as 'YOLOv3'.
        transforms: A `Compose`.
        mode: 'train', 'eval' or 'test'.
        input_channel: The bands in an image.

    Example:
        >>> steps = pdx.cls.transforms.Compose([pdx.cls.transforms.Normalize()])
        >>> pdx.transforms.arrange_transforms("classifier", "ResNet18", steps, "test")
    """
    tasks.of_model_type(model_type).transforms.arrange(class_name, transforms, mode, input_channel)
