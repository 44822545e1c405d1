"""ResNet (He et al., 2015), with the stride in each block's 3x3 convolution."""

from collections.abc import Mapping, Sequence

import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.errors import ModelError
from paddlekit.nn.backbone import Backbone
from paddlekit.nn.cpu.fusing import Map, run
from paddlekit.nn.layers import ConvNorm, DeformableConv, run_and_add
from paddlekit.nn.programs import device_of, on_device
from paddlekit.weights.paddleclas import imagenet_weights
from paddlekit.weights.pretrained import Weights, centre_crop
from paddlekit.weights.renaming import Rules, renamed
from paddlekit.weights.state import State

_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
_BLOCKS |= {152: (3, 8, 36, 3), 200: (3, 12, 48, 3)}
_STEM_WIDTH = 64

PADDLES_VARIANT = {"first_shortcut": "projection"}


def _projection(in_channels: int, out_channels: int, stride: int, pooled: bool) -> nn.Layer:
    if not pooled or stride == 1:
        return ConvNorm(in_channels, out_channels, 1, stride)
    return nn.Sequential(nn.AvgPool2D(2, 2, ceil_mode=True), ConvNorm(in_channels, out_channels, 1))


class ResidualBlock(nn.Layer):
    def __init__(
        self, in_channels: int, width: int, stride: int, bottleneck: bool, deformable: bool
    ) -> None:
        super().__init__()
        self.stride, self.out_channels = stride, width * 4 if bottleneck else width
        if bottleneck:
            self.convs = nn.Sequential(
                ConvNorm(in_channels, width, 1, activation=relu),
                ConvNorm(width, width, 3, stride, activation=relu),
                ConvNorm(width, self.out_channels, 1),
            )
        else:
            self.convs = nn.Sequential(
                ConvNorm(in_channels, width, 3, stride, activation=relu), ConvNorm(width, width, 3)
            )
        if deformable:
            self.convs[1].conv = DeformableConv(width, width, self.convs[1].stride)
        self.shortcut = nn.Identity()

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return relu(self.convs(x) + self.shortcut(x))

    def fused(self, x: Map) -> Map:
        x, skipped = x.forked()
        return run_and_add(self.convs, x, run(self.shortcut, skipped), relu)


def resnet_backbone(
    name: str, input_channel: int, deformable_stages: Sequence[int] = ()
) -> Backbone:
    """Paddle's `_vd` forms (He et al., 2018) have a deeper stem, and shortcuts that pool."""
    depth, tweaked = int(name.removeprefix("ResNet").partition("_")[0]), "_vd" in name
    half = _STEM_WIDTH // 2
    shapes = [(input_channel, _STEM_WIDTH, 7, 2)]
    if tweaked:
        shapes = [(input_channel, half, 3, 2), (half, half, 3, 1), (half, _STEM_WIDTH, 3, 1)]
    stem = nn.Sequential(
        *(ConvNorm(*shape, activation=relu) for shape in shapes), nn.MaxPool2D(3, 2, 1)
    )
    blocks, channels = [], _STEM_WIDTH
    for stage, count in enumerate(_BLOCKS[depth]):
        for position in range(count):
            stride, width = 2 if stage and not position else 1, _STEM_WIDTH << stage
            block = ResidualBlock(channels, width, stride, depth >= 50, stage in deformable_stages)
            if not position:
                block.shortcut = _projection(channels, block.out_channels, stride, tweaked)
            blocks.append(block)
            channels = block.out_channels
    return Backbone(stem, 4, blocks)


def variant_of(state: State) -> dict[str, str]:
    """Paddle's ResNet18 and 34 have a projection in the first block's shortcut; timm's don't."""
    projects = "backbone.stages.0.0.shortcut.conv.weight" in state
    return {"first_shortcut": "projection" if projects else "identity"}


def set_variant(backbone: Backbone, variant: Mapping[str, object]) -> None:
    if variant.get("first_shortcut") not in ("projection", "identity"):
        raise ModelError(f"model.yml has the unknown variant {variant}. Restore the file.")
    block, projects = backbone.stages[0][0], variant["first_shortcut"] == "projection"
    if projects == isinstance(block.shortcut, nn.Identity):
        with on_device(device_of(backbone)):
            block.shortcut = ConvNorm(_STEM_WIDTH, _STEM_WIDTH, 1) if projects else nn.Identity()


_TORCH_LAYERS = {"conv": "conv", "bn": "norm"}
_FROM_TORCH: Rules = (
    (r"^(conv|bn)1\.", lambda m: f"backbone.stem.0.{_TORCH_LAYERS[m[1]]}."),
    (r"^layer(\d)\.", lambda m: f"backbone.stages.{int(m[1]) - 1}."),
    (r"\.(conv|bn)(\d)\.", lambda m: f".convs.{int(m[2]) - 1}.{_TORCH_LAYERS[m[1]]}."),
    (r"downsample\.0", "shortcut.conv"),
    (r"downsample\.1", "shortcut.norm"),
    (r"running_mean", "_mean"),
    (r"running_var", "_variance"),
    (r"^fc\.", "head."),
)


def from_torch(state: State) -> State:
    """Convert the names and layouts of timm and torchvision to ours."""
    state = {name: array.T if name == "fc.weight" else array for name, array in state.items()}
    return renamed(state, _FROM_TORCH, unused=r".*num_batches_tracked$")


def is_torch(state: State) -> bool:
    return "bn1.running_mean" in state


# timm's training recipe gives better weights than PaddleClas's, which remain as a second source.
SECOND_SOURCE = {
    "ResNet18": imagenet_weights("ResNet18", 70.98),
    "ResNet50": imagenet_weights("ResNet50", 76.5),
}
WEIGHTS = {
    "ResNet18": Weights(
        "timm/resnet18.a1_in1k",
        "Apache-2.0",
        from_torch,
        sizing=centre_crop(235, 224, "CUBIC"),
        accuracy="top-1 71.49",
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "ResNet50": Weights(
        "timm/resnet50.a1_in1k",
        "Apache-2.0",
        from_torch,
        sizing=centre_crop(235, 224, "CUBIC"),
        accuracy="top-1 80.38",
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        sha256="773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
    "ResNet34": imagenet_weights("ResNet34", 74.57),
    "ResNet101": imagenet_weights("ResNet101", 77.56),
    "ResNet50_vd": imagenet_weights("ResNet50_vd", 79.12),
    "ResNet101_vd": imagenet_weights("ResNet101_vd", 80.17),
    "ResNet50_vd_ssld": imagenet_weights("ResNet50_vd_ssld", 83.0),
    "ResNet101_vd_ssld": imagenet_weights("ResNet101_vd_ssld", 83.73),
    **{
        name: imagenet_weights(name)
        for name in ("ResNet152", "ResNet18_vd", "ResNet34_vd", "ResNet152_vd", "ResNet200_vd")
    },
}
