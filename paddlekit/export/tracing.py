"""Saves a live network as a Paddle program."""

from pathlib import Path

from paddlekit.errors import ExportError
from paddlekit.export.exporter import WriteProgram
from paddlekit.io import native_paths
from paddlekit.nn.programs import Decoded, image_spec, in_mode
from paddlekit.nn.tracing_cache import rewriting_once
from paddlekit.runtime import memory
from paddlekit.runtime.stack import import_paddle
from paddlekit.stored import folder as files
from paddlekit.stored.card import ModelCard

paddle = import_paddle()


def tracing(layer: Decoded, takes_one_image: bool) -> WriteProgram:

    @memory.uncollected()
    @rewriting_once()
    def write(folder: Path, card: ModelCard) -> None:
        spec = image_spec(
            card.input_channel, card.fixed_input_shape, 1 if takes_one_image else None
        )
        try:
            with in_mode(layer, training=False), native_paths.writable(folder) as place:
                paddle.jit.to_static(layer, input_spec=spec, full_graph=True, backend=None)
                paddle.jit.save(layer, str(place / Path(files.PROGRAM).stem))
        except Exception as error:
            if memory.is_out_of_memory(error):
                raise
            reason = str(error).strip().rsplit("\n", 1)[-1].strip()
            raise ExportError(
                f"Paddle can't trace this network, so nothing was written. Its forward must use "
                f"only Paddle's operators. The error: {reason}"
            ) from error
        (folder / f"{files.PROGRAM_WEIGHTS}.info").unlink(missing_ok=True)

    return write
