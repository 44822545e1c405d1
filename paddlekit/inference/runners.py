"""The runtimes that hold a network: ONNX Runtime, OpenVINO and Paddle Inference."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit.errors import ModelError, PaddlekitError, UsageError
from paddlekit.inference import old_programs, saved_programs
from paddlekit.inference.decoder import Outputs, Runner
from paddlekit.inference.end_to_end import THRESHOLDS, TILING
from paddlekit.inference.file_card import check_against_file
from paddlekit.io import native_paths
from paddlekit.runtime import builds, cpu, logging, memory, stack
from paddlekit.runtime.threads import ForkSafeLock, between_forks, on_steady_thread
from paddlekit.stored import checksums
from paddlekit.stored import folder as files
from paddlekit.stored.card import METADATA_KEY, ModelCard
from paddlekit.stored.foreign.programs import SIZE_INPUTS

# With the first two, Paddle 3.3 crashes on LeakyReLU, rejects `interpolate`, and pools wrongly once
# the input size has changed. With the third, it silently gives other rotated boxes, and with the
# fourth it overwrites a product of scaled matrices that is read again later.
FAULTY_PASSES = (
    "onednn_placement_pass",
    "conv_activation_onednn_fuse_pass",
    "operator_scale_onednn_fuse_pass",
    "inplace_pass",
)
_TENSORRT = "TensorrtExecutionProvider"
_SHAPES_CACHED = 8
_GPU_POOL_MEGABYTES = 100
_GARBAGE_FLAG, _GARBAGE_GIGABYTES = "FLAGS_eager_delete_tensor_gb", 0.002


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
    shares_cores: bool = False  # with other calls, whose time idle threads would spin away

    @classmethod
    def on(cls, device: str) -> "RunnerOptions":
        """`device` is 'cpu', 'gpu:N', or 'auto' for a GPU if there is one."""
        gpu_id = None if device == "cpu" else int(device.partition(":")[2] or 0)
        return cls(gpu_id, gpu_expected=device != "auto")

    @property
    def thread_count(self) -> int:
        return min(self.threads or cpu.usable_cores(), cpu.usable_cores())


def _note_cpu(options: RunnerOptions, why_not_the_gpu: Callable[[], str | None]) -> None:
    """A GPU was wanted, and is not used. `why_not_the_gpu` gives None if the machine has none."""
    if reason := why_not_the_gpu():
        logging.warning_once(f"Prediction runs on the CPU. {reason}")
    elif options.gpu_expected:
        logging.warning_once(
            "No GPU is available, so prediction runs on the CPU. use_gpu=False silences this."
        )


def paddle_gpu(options: RunnerOptions) -> int | None:
    count = stack.gpu_count()
    if count and (options.gpu_id or 0) >= count:
        raise UsageError(f"gpu_id is {options.gpu_id}, but only {count} GPUs are visible.")
    if not count and options.gpu_id is not None:
        _note_cpu(options, builds.why_paddle_has_no_gpu)
    return options.gpu_id if count else None


def no_room_for(path: Path) -> str:
    return (
        f"There is not enough free memory to load {path}. Close other programs that use the GPU, "
        "or run on the CPU with use_gpu=False (--devices cpu)."
    )


@contextlib.contextmanager
def _loading(path: Path) -> Iterator[None]:
    try:
        with memory.explained(no_room_for(path)):
            yield
    except PaddlekitError:
        raise
    except Exception as error:  # the runtimes' exceptions share no narrower base
        reason = " ".join(str(error).split())[-300:]
        raise ModelError(
            f"{path} can't be loaded: {reason}. Copy or export the model again."
        ) from error


def _image_among(inputs: list[str]) -> str:
    return next(name for name in inputs if name not in SIZE_INPUTS)


def feeds_for(
    inputs: list[str], images: np.ndarray, sizes: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Another tool's detector may take sizes too. Those not given are of an image left as it is."""
    if len(inputs) == 1:
        return {inputs[0]: images}
    shapes = np.tile(np.array(images.shape[2:], np.float32), (len(images), 1))
    known = {"im_shape": shapes, "scale_factor": np.ones_like(shapes), **sizes}
    return {name: known.get(name, images) for name in inputs}


class OnnxRunner:
    def __init__(
        self, path: Path, options: RunnerOptions, constants: dict[str, np.ndarray] | None = None
    ) -> None:
        """`constants` replace those of the graph that have their names."""
        runtime = stack.import_onnxruntime()
        settings = runtime.SessionOptions()
        self._constants = {  # which must outlive the session
            name: runtime.OrtValue.ortvalue_from_numpy(a) for name, a in (constants or {}).items()
        }
        for name, value in self._constants.items():
            settings.add_initializer(name, value)
        settings.intra_op_num_threads = options.thread_count
        if options.shares_cores:
            settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        settings.log_severity_level = 2 if options.use_glog else 3
        settings.enable_mem_reuse = options.memory_optimize
        wanted = [_TENSORRT] * options.use_trt + builds.onnx_gpu_providers()
        providers = [
            (name, {"device_id": options.gpu_id})
            for name in wanted
            if options.gpu_id is not None and name in runtime.get_available_providers()
        ]
        if providers and hasattr(runtime, "preload_dlls"):
            runtime.preload_dlls()  # finds the CUDA libraries that pip installed
        with _loading(path):
            model = str(path) if native_paths.is_utf8(path) else path.read_bytes()
            self._session = runtime.InferenceSession(
                model, settings, providers=[*providers, "CPUExecutionProvider"]
            )
        active = self._session.get_providers()
        self.uses_tensorrt = _TENSORRT in active
        if options.gpu_id is not None and len(active) == 1:
            _note_cpu(options, builds.why_onnxruntime_has_no_gpu)
        self._input_names = [own.name for own in self._session.get_inputs()]
        self.input_name = _image_among(self._input_names)
        self.output_names = [output.name for output in self._session.get_outputs()]
        self.card_text = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)

    def __call__(self, images: np.ndarray, **sizes: np.ndarray) -> Outputs:
        with between_forks():
            return self._session.run(None, feeds_for(self._input_names, images, sizes))


class EndToEndRunner(OnnxRunner):
    """Gives all that the graph finds, so that the caller's thresholds can still choose.

    The graph takes each image whole, and leaves tiles to the caller too.
    """

    def __init__(self, path: Path, options: RunnerOptions, classes: int) -> None:
        off = np.zeros(1, np.int64)
        super().__init__(path, options, {THRESHOLDS: np.zeros(classes, np.float32), TILING: off})

    def __call__(self, images: np.ndarray, **sizes: np.ndarray) -> Outputs:
        if images.ndim != 3:
            raise UsageError("This needs the network alone. Give a checkpoint or a plain export.")
        return super().__call__(images)


class OpenVinoRunner:
    """Runs an ONNX file on the CPU in float32, where OpenVINO would by default take bfloat16."""

    def __init__(self, path: Path, options: RunnerOptions) -> None:
        core, self._lock = stack.import_openvino().Core(), ForkSafeLock()
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": options.thread_count,
        }
        with _loading(path):
            compiled = core.compile_model(str(path), "CPU", settings)
            self._request = compiled.create_infer_request()
        self._input_names = [own.any_name for own in compiled.inputs]

    def __call__(self, images: np.ndarray, **sizes: np.ndarray) -> Outputs:
        with between_forks(), self._lock:
            return list(self._request.infer(feeds_for(self._input_names, images, sizes)).to_tuple())


@contextlib.contextmanager
def _freeing_in_bulk() -> Iterator[None]:
    """Paddle's executor wakes a thread to free each tensor, which takes a fifth of a small network.

    A predictor reads this flag as it starts. Training must not, so the flag is put back.
    """
    paddle = stack.import_paddle()
    usual = paddle.get_flags(_GARBAGE_FLAG)
    paddle.set_flags({_GARBAGE_FLAG: usual[_GARBAGE_FLAG] or _GARBAGE_GIGABYTES})
    try:
        yield
    finally:
        paddle.set_flags(usual)


class PaddleRunner:
    def __init__(self, folder: Path, options: RunnerOptions, program: str = files.PROGRAM) -> None:
        is_paddlex = program == files.PADDLEX_PROGRAM
        weights, is_json = files.weights_of(program), program.endswith(".json")
        inference = stack.import_paddle().inference
        gpu_id = paddle_gpu(options)
        # Paddle Inference hands only programs of the old format to TensorRT.
        self.uses_tensorrt = (
            options.use_trt and gpu_id is not None and not is_json and builds.has_tensorrt()
        )
        with _loading(folder), contextlib.ExitStack() as copies:
            place = copies.enter_context(native_paths.readable(folder, [program, weights]))
            path, is_translated = place / program, False
            if is_json:
                version, on_gpu = stack.import_paddle().__version__, gpu_id is not None
                path = copies.enter_context(saved_programs.fitted(path, version, on_gpu))
            elif not is_paddlex:
                content, has_blocks = old_programs.mended(path)
                path = copies.enter_context(native_paths.scratch_folder()) / program
                path.write_bytes(content)
                is_translated = gpu_id is None and not has_blocks
            # The old format's oneDNN passes fail without the faulty ones, and pool wrongly with
            # them. So Paddle 2's programs are translated, unless they have loops or branches.
            use_onednn = options.use_onednn and (is_json or is_translated) and builds.has_onednn()
            config = inference.Config(str(path), str(place / weights))
            self._configure(
                config,
                replace(options, gpu_id=gpu_id, use_onednn=use_onednn, use_trt=self.uses_tensorrt),
            )
            if is_translated:
                config.enable_new_ir()
                config.enable_new_executor()
            self._predictor = on_steady_thread(lambda: inference.create_predictor(config))
        self._threads = options.thread_count
        self._input_names = self._predictor.get_input_names()
        self.input_name = _image_among(self._input_names)
        self.output_names = self._predictor.get_output_names()

    @staticmethod
    def _configure(config: Any, options: RunnerOptions) -> None:
        if not options.use_glog:
            config.disable_glog_info()
        if options.gpu_id is not None:
            config.enable_use_gpu(_GPU_POOL_MEGABYTES, options.gpu_id)
            if options.use_trt:
                config.enable_tensorrt_engine(max_batch_size=options.max_trt_batch_size)
            return
        config.disable_gpu()
        config.set_cpu_math_library_num_threads(options.thread_count)
        if options.use_onednn:
            config.enable_mkldnn()
            config.set_mkldnn_cache_capacity(_SHAPES_CACHED)
        elif builds.has_onednn():
            config.disable_mkldnn()
        for name in FAULTY_PASSES:
            config.delete_pass(name)

    def __call__(self, images: np.ndarray, *more: np.ndarray, **sizes: np.ndarray) -> Outputs:
        """PaddleX 1.3's detectors take `more` inputs, in their order."""
        names = self._input_names
        feeds = (
            dict(zip(names, (images, *more), strict=True))
            if more
            else feeds_for(names, images, sizes)
        )

        @_freeing_in_bulk()
        def run() -> Outputs:
            cpu.set_onednn_threads(self._threads)
            for name, array in feeds.items():
                self._predictor.get_input_handle(name).copy_from_cpu(array)
            self._predictor.run()
            return [self._predictor.get_output_handle(n).copy_to_cpu() for n in self.output_names]

        try:
            return on_steady_thread(run)
        except ValueError as error:  # which is how Paddle reports shapes that do not fit
            raise ModelError(
                f"The network can't take an input of {images.shape[3]}x{images.shape[2]}. Its "
                "transforms must give a size that it was exported for, often a multiple of 32."
            ) from error


def open_onnx(path: Path, card: ModelCard, options: RunnerOptions) -> OnnxRunner:
    if card.is_end_to_end:
        return EndToEndRunner(path, options, card.num_classes)
    return OnnxRunner(path, options)


def open_runner(folder: Path, card: ModelCard, options: RunnerOptions) -> Runner:
    """The runner that suits the export in `folder`."""
    for name in files.needed_files(card):
        checksums.verify(folder / name, card)
    if card.kind == "onnx":
        runner = open_onnx(path := folder / card.export["file"], card, options)
        check_against_file(card, path, runner.card_text)
        return runner
    program = files.PADDLEX_PROGRAM if card.kind == "paddlex" else card.export["file"]
    return PaddleRunner(folder, options, program)
