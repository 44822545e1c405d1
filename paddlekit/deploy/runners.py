"""The runtimes that hold a network: ONNX Runtime, OpenVINO, Paddle Inference or live Paddle."""

import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit.core import folder as files
from paddlekit.core.card import ModelCard
from paddlekit.errors import ModelError, UsageError
from paddlekit.inference.pipeline import Runner
from paddlekit.inference.tasks import Outputs
from paddlekit.utils import cpu, logging, stack
from paddlekit.utils.threads import on_steady_thread

# With these, Paddle 3.3 crashes on LeakyReLU, rejects `interpolate`, and pools wrongly once the
# input size has changed.
FAULTY_PASSES = ("onednn_placement_pass", "conv_activation_onednn_fuse_pass")
_GPU_PROVIDERS = [f"{name}ExecutionProvider" for name in ("CUDA", "MIGraphX", "ROCM", "Dml")]
_SHAPES_CACHED = 8
_GPU_POOL_MEGABYTES = 100


@dataclass(frozen=True)
class RunnerOptions:
    gpu_id: int | None = None  # None for the CPU
    gpu_expected: bool = True  # whether to say so if there is none
    threads: int | None = None
    use_onednn: bool = True
    use_trt: bool = False
    max_trt_batch_size: int = 1
    use_glog: bool = False
    memory_optimize: bool = True

    @classmethod
    def on(cls, device: str) -> "RunnerOptions":
        """`device` is 'cpu', 'gpu:N', or 'auto' for a GPU if there is one."""
        gpu_id = None if device == "cpu" else int(device.partition(":")[2] or 0)
        return cls(gpu_id, gpu_expected=device != "auto")

    @property
    def thread_count(self) -> int:
        return min(self.threads or cpu.usable_cores(), cpu.usable_cores())


def _gpu_to_use(options: RunnerOptions, available: bool) -> int | None:
    if options.gpu_id is not None and options.gpu_expected and not available:
        logging.warning_once(
            "No GPU is available, so prediction runs on the CPU. use_gpu=False silences this."
        )
    return options.gpu_id if available else None


def _paddle_gpu(options: RunnerOptions) -> int | None:
    count = stack.gpu_count()
    if count and (options.gpu_id or 0) >= count:
        raise UsageError(f"gpu_id is {options.gpu_id}, but only {count} GPUs are visible.")
    return _gpu_to_use(options, count > 0)


def _unreadable(path: Path, error: Exception) -> ModelError:
    reason = " ".join(str(error).split())[-300:]
    return ModelError(f"{path} can't be loaded: {reason}. Copy or export the model again.")


class OnnxRunner:
    def __init__(self, path: Path, options: RunnerOptions) -> None:
        runtime = stack.import_onnxruntime()
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads = options.thread_count
        settings.log_severity_level = 2 if options.use_glog else 3
        settings.enable_mem_reuse = options.memory_optimize
        wanted = ["TensorrtExecutionProvider"] * options.use_trt + _GPU_PROVIDERS
        providers = [
            (name, {"device_id": options.gpu_id})
            for name in wanted
            if options.gpu_id is not None and name in runtime.get_available_providers()
        ]
        try:
            self._session = runtime.InferenceSession(
                str(path), settings, providers=[*providers, "CPUExecutionProvider"]
            )
        except Exception as error:  # its exceptions share no narrower base
            raise _unreadable(path, error) from error
        _gpu_to_use(options, len(self._session.get_providers()) > 1)
        self.input_name = self._session.get_inputs()[0].name
        self.output_names = [output.name for output in self._session.get_outputs()]

    def __call__(self, images: np.ndarray) -> Outputs:
        return self._session.run(None, {self.input_name: images})


class OpenVinoRunner:
    """On the CPU, in float32: by default OpenVINO takes bfloat16 where the processor has it."""

    def __init__(self, path: Path, options: RunnerOptions) -> None:
        core, self._lock = stack.import_openvino().Core(), threading.Lock()
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": options.thread_count,
        }
        try:
            self._request = core.compile_model(str(path), "CPU", settings).create_infer_request()
        except RuntimeError as error:
            raise _unreadable(path, error) from error

    def __call__(self, images: np.ndarray) -> Outputs:
        with self._lock:
            return list(self._request.infer([images]).to_tuple())


class PaddleRunner:
    def __init__(self, folder: Path, options: RunnerOptions, program: str = files.PROGRAM) -> None:
        is_paddlex = program == files.PADDLEX_PROGRAM
        weights = files.PADDLEX_WEIGHTS if is_paddlex else files.PROGRAM_WEIGHTS
        inference = stack.import_paddle().inference
        gpu_id = _paddle_gpu(options)
        # The old format's oneDNN passes fail without the faulty ones, and pool wrongly with them.
        options = replace(options, use_onednn=False) if is_paddlex else options
        try:
            config = inference.Config(str(folder / program), str(folder / weights))
            self._configure(config, options, gpu_id)
            self._predictor = on_steady_thread(lambda: inference.create_predictor(config))
        except (RuntimeError, ValueError, OSError, MemoryError, IndexError) as error:
            raise _unreadable(folder, error) from error
        self._input_names = self._predictor.get_input_names()
        self.input_name = self._input_names[0]
        self.output_names = self._predictor.get_output_names()

    @staticmethod
    def _configure(config: Any, options: RunnerOptions, gpu_id: int | None) -> None:
        if not options.use_glog:
            config.disable_glog_info()
        if gpu_id is not None:
            config.enable_use_gpu(_GPU_POOL_MEGABYTES, gpu_id)
            if options.use_trt:
                config.enable_tensorrt_engine(max_batch_size=options.max_trt_batch_size)
            return
        config.disable_gpu()
        config.set_cpu_math_library_num_threads(options.thread_count)
        if options.use_onednn:
            config.enable_mkldnn()
            config.set_mkldnn_cache_capacity(_SHAPES_CACHED)
        else:
            config.disable_mkldnn()
        for name in FAULTY_PASSES:
            config.delete_pass(name)

    def __call__(self, *inputs: np.ndarray) -> Outputs:
        def run() -> Outputs:
            for name, array in zip(self._input_names, inputs, strict=True):
                self._predictor.get_input_handle(name).copy_from_cpu(array)
            self._predictor.run()
            return [self._predictor.get_output_handle(n).copy_to_cpu() for n in self.output_names]

        return on_steady_thread(run)


def open_runner(folder: Path, card: ModelCard, options: RunnerOptions) -> Runner:
    """The runner that suits what is in `folder`."""
    if card.kind == "onnx":
        return OnnxRunner(folder / card.export["file"], options)
    if card.kind == "paddle":
        return PaddleRunner(folder, options, card.export["file"])
    if card.kind == "paddlex":
        return PaddleRunner(folder, options, files.PADDLEX_PROGRAM)
    gpu_id = _paddle_gpu(options)
    from paddlekit.models.zoo import load_checkpoint

    model = load_checkpoint(folder, card)
    return model.pipeline("cpu" if gpu_id is None else f"gpu:{gpu_id}").runner
