"""Which parts of an image a classifier's answer rests on."""

from paddlekit.interpret.gradients import grad_cam
from paddlekit.interpret.normalised import normlime
from paddlekit.interpret.subject import Explanation
from paddlekit.interpret.surrogate import lime

__all__ = ["Explanation", "grad_cam", "lime", "normlime"]
