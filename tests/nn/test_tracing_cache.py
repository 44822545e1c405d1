from paddle.jit.dy2static import program_translator
from paddle.jit.dy2static.program_translator import FunctionCache
from support import nn, paddle

from paddlekit.nn.programs import Decoded, Program, image_spec
from paddlekit.nn.tracing_cache import rewriting_once

SHIFT = 0.0


class Scaled(nn.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor + SHIFT


def compiled_result():
    network = Decoded(nn.Sequential(Scaled(2.0), Scaled(3.0), Scaled(5.0)))
    return Program(network, False, image_spec(1, None))(paddle.ones([1, 1, 1, 1])).item()


def test_layers_share_a_rewritten_method_within_one_trace_only(monkeypatch):
    names, convert = [], FunctionCache._convert
    monkeypatch.setattr(
        FunctionCache, "_convert", lambda own, f: names.append(f.__qualname__) or convert(own, f)
    )
    assert compiled_result() == 30 and names.count("Scaled.forward") == 1
    monkeypatch.setitem(globals(), "SHIFT", 1.0)
    assert compiled_result() == 51


def test_paddles_cache_is_its_own_again_after_a_trace():
    compiled_result()
    assert program_translator._FUNCTION_CACHE.convert_with_cache.__func__ is (
        FunctionCache.convert_with_cache
    )


def test_a_paddle_without_that_cache_is_left_alone(monkeypatch):
    monkeypatch.delattr(program_translator, "_FUNCTION_CACHE")
    with rewriting_once():
        assert not hasattr(program_translator, "_FUNCTION_CACHE")
