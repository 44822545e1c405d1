import numpy as np
import pytest
from support import nn, paddle, run_script

from paddlekit.nn import onednn
from paddlekit.nn.layers import Conv2D
from paddlekit.utils import cpu


def outputs_and_gradients(convolve, image, weight):
    inputs = [paddle.to_tensor(array, stop_gradient=False) for array in (image, weight)]
    output = convolve(*inputs)
    return [t.numpy() for t in (output, *paddle.grad((output * output).sum(), inputs))]


@pytest.mark.parametrize("seed", range(30))
def test_kernel_matches_paddle_in_float64(seed, monkeypatch):
    monkeypatch.setattr(onednn, "_is_faster", lambda weight, geometry: True)
    rng = np.random.default_rng(seed)
    groups, per_group = int(rng.choice([1, 2, 5, 19])), int(rng.choice([1, 1, 3]))
    stride, padding, dilation = (tuple(rng.integers(a, 3, 2).tolist()) for a in (1, 0, 1))
    geometry = onednn.Geometry(stride, padding, dilation, groups)
    image = rng.normal(size=(rng.integers(1, 4), groups * per_group, *rng.integers(9, 20, 2)))
    weight = rng.normal(size=(groups * rng.integers(1, 3), per_group, *rng.choice([1, 3, 5], 2)))
    wanted = outputs_and_gradients(
        lambda x, w: nn.functional.conv2d(x, w, None, *geometry), image, weight
    )
    got = outputs_and_gradients(
        lambda x, w: onednn.conv2d(x, w, geometry), image.astype("f4"), weight.astype("f4")
    )
    for expected, actual in zip(wanted, got, strict=True):
        assert np.abs(actual - expected).max() < 1e-5 * np.abs(expected).max()


def test_layer_takes_a_transposed_view_and_adds_its_bias():
    layer = Conv2D(4, 4, 3, groups=4, bias_attr=nn.initializer.Normal())
    view = paddle.randn([2, 9, 7, 4]).transpose([0, 3, 1, 2])
    expected = nn.functional.conv2d(view.clone(), layer.weight, layer.bias, groups=4)
    np.testing.assert_allclose(layer(view).numpy(), expected.numpy(), atol=1e-5)


def depthwise():
    geometry = onednn.Geometry((1, 1), (0, 0), (1, 1), 4)
    return onednn.conv2d(paddle.ones([1, 4, 5, 5]), paddle.ones([4, 1, 3, 3]), geometry)


def test_off_switch(monkeypatch):
    assert depthwise() is not None
    monkeypatch.setenv("PADDLEKIT_TUNE_CPU", "0")
    assert depthwise() is None


@pytest.mark.parametrize("fault", ["absent", "wrong"])
def test_falls_back_where_the_library_is_unusable(fault, monkeypatch, capsys):
    if fault == "absent":
        monkeypatch.setattr(onednn, "_LIBRARY_NAMES", ("none.so",))
    else:
        run = onednn._Plan.run
        monkeypatch.setattr(onednn._Plan, "run", lambda *arguments: run(*arguments) * 1.01)
    monkeypatch.setattr(onednn, "_load", onednn._load.__wrapped__)
    assert depthwise() is None
    layer = Conv2D(4, 4, 3, groups=4, weight_attr=nn.initializer.Constant(1))
    assert (layer(paddle.ones([1, 4, 5, 5])).numpy() == 9).all()
    assert ("differ from Paddle's" in capsys.readouterr().err) == (fault == "wrong")


@pytest.mark.parametrize(
    ("files", "membership", "cores"),
    [
        ({"cpu.max": "max 100000"}, "0::/", None),
        ({"cpu.max": "150000 100000"}, "0::/", 2),
        ({"a/cpu.max": "100000 100000", "a/b/cpu.max": "400000 100000"}, "0::/a/b", 1),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, "4:cpu:/", 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "4:cpu:/", None),
    ],
)
def test_container_quota(files, membership, cores, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu.container_quota(tmp_path, membership) == cores


def test_users_thread_setting_wins(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    assert cpu.usable_cores() == 7


@pytest.mark.parametrize(("vendor", "setting"), [("AuthenticAMD", "5"), ("GenuineIntel", None)])
def test_mkl_setting_is_for_amd_alone(vendor, setting, monkeypatch):
    monkeypatch.setattr(cpu.os, "environ", {})
    monkeypatch.setattr(cpu, "features", lambda: frozenset({vendor, "avx2", "fma"}))
    cpu.choose_mkl_kernel()
    assert cpu.os.environ.get("MKL_DEBUG_CPU_TYPE") == setting


def test_paddles_own_thread_variable_is_not_taken_for_the_users():
    code = "import paddle\nfrom paddlekit.utils import cpu\nprint(cpu.requested_threads())"
    assert run_script(code, **dict.fromkeys(cpu.THREAD_VARIABLES)).split()[-1] == "None"
