"""Rules that give another library's tensors our names, and those that Paddle's libraries share."""

import re
from collections.abc import Callable, Sequence

from paddle import nn

from paddlekit.weights.state import State

Rules = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]


def renamed(state: State, rules: Rules, unused: str | None = None) -> State:
    """Apply each rule in turn to each name, and drop the tensors whose names match `unused`."""
    result = {}
    for name, array in state.items():
        if unused is None or not re.match(unused, name):
            for pattern, replacement in rules:
                name = re.sub(pattern, replacement, name)
            result[name] = array
    return result


def from_zero(template: str) -> Callable[[re.Match[str]], str]:
    """Build a replacement that fills `template` with a match's numbers, each less by one."""
    return lambda match: template.format(*(int(number) - 1 for number in match.groups()))


def block_names(backbone: nn.Layer) -> list[str]:
    """List our name prefix for each block, for libraries that number theirs straight through."""
    return [
        f"backbone.stages.{stage}.{position}."
        for stage, layers in enumerate(backbone.stages)
        for position in range(len(list(layers.children())))
    ]


def without_biases(state: State) -> State:
    """Fold each convolution's bias into the running mean of the BatchNorm that follows it."""
    state = dict(state)
    for bias in [name for name in state if name.endswith(".conv.bias")]:
        mean = f"{bias.removesuffix('conv.bias')}norm._mean"
        if mean in state and state[mean].shape == state[bias].shape:
            state[mean] = state[mean] - state.pop(bias)
    return state


MOBILE_LAYERS: Rules = (
    (r"\.(_?batch_norm|_?bn)\.", ".norm."),
    (r"\._conv\.", ".conv."),
    (r"\.(_depthwise_conv|dw_conv|bottleneck_conv)\.", ".depthwise."),
    (r"\.(_pointwise_conv|pw_conv)\.", ".pointwise."),
    (r"\.(mid_)?se\.conv1\.", ".attention.reduce."),
    (r"\.(mid_)?se\.conv2\.", ".attention.expand."),
    (r"\.expand_conv\.", ".expand."),
    (r"\.linear_conv\.", ".project."),
    (r"\.dwconv\.", ".depthwise.conv."),
    (r"\.bn1\.", ".depthwise.norm."),
    (r"\.pwconv\.", ".pointwise.conv."),
    (r"\.bn2\.", ".pointwise.norm."),
)

_EXCHANGE = r"^backbone\.st\d\.stage_st(\d)_(\d)\."
_OUR_EXCHANGE = "backbone.stages.{}.exchanges.{}."
HRNET: Rules = (
    (r"^backbone\.conv_layer1_(\d)\.", from_zero("backbone.stem.{}.")),
    (r"^backbone\.la1\.\w+_layer2_(\d)\.conv_down\.", from_zero("backbone.stages.0.{}.shortcut.")),
    (r"^backbone\.la1\.\w+_layer2_(\d)\.conv(\d)\.", from_zero("backbone.stages.0.{}.convs.{}.")),
    (
        r"^backbone\.tr(\d)\.transition_tr\d_layer_(\d)\.",
        lambda m: f"backbone.stages.{m[1]}.entries.{int(m[2]) - 1}.",
    ),
    (
        _EXCHANGE + r"branches_func\.\w+_branch_layer_(\d)_(\d)\.conv(\d)\.",
        from_zero(_OUR_EXCHANGE + "branches.{}.{}.convs.{}."),
    ),
    (
        _EXCHANGE + r"fuse_func\.\w+_layer_(\d)_(\d)_(\d)\.",
        from_zero(_OUR_EXCHANGE + "links.{}_from_{}.{}."),
    ),
    (
        _EXCHANGE + r"fuse_func\.\w+_layer_(\d)_(\d)\.",
        from_zero(_OUR_EXCHANGE + "links.{}_from_{}."),
    ),
)
