"""What pruning needs of a model."""

from typing import Any, ClassVar, Protocol

import paddle
from paddle import nn

from paddlekit.inference.decoder import Decoder
from paddlekit.inference.protocols import HasPipeline
from paddlekit.nn.programs import Programs
from paddlekit.structures.sample import Batch


class Prunable(HasPipeline, Protocol):
    decoder_class: ClassVar[type[Decoder]]

    @property
    def net(self) -> nn.Layer: ...
    def build_program(self, compile: bool = True) -> Programs: ...
    def loss(self, outputs: Any, batch: Batch) -> dict[str, paddle.Tensor]: ...
    def decode(self, outputs: Any) -> list[paddle.Tensor]: ...
    def mark_weights_chosen(self) -> None: ...
