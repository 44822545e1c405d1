"""`paddlekit predict`, `benchmark` and `serve`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from paddlekit.cli.options import COUNT, PATH, Report, devices_option, reports, table

_BACKENDS = ["paddle", "onnxruntime", "openvino"]
backend_option = click.option(
    "--backend", type=click.Choice(_BACKENDS), help="By default the one that the folder is for."
)


def _rows(records: Iterable[dict[str, Any]], threshold: float) -> Iterator[str]:
    for record in records:
        name = record["image"] + (f" #{record['frame']}" if "frame" in record else "")
        yield from table(
            [
                [name, found["category"], found.get("score", found.get("share"))]
                + [round(side) for side in found.get("bbox", ())]
                for found in record.get("predictions", ())
                if found.get("score", 1) >= threshold
            ]
        )


@click.command()
@click.argument("model", type=PATH)
@click.argument("sources", type=PATH, nargs=-1, required=True)
@click.option("--topk", type=COUNT, default=1, show_default=True, help="For classifiers.")
@click.option(
    "--score-threshold",
    type=click.FloatRange(0, 1),
    help="Leave out lower scores. By default --json has all, and the rest uses the best F1's.",
)
@click.option("--tile", type=click.IntRange(32), help="Predict in overlapping tiles of this side.")
@click.option("--save-dir", type=PATH, help="Write pictures, label maps and predictions.json.")
@backend_option
@devices_option
@reports
def predict(
    model: Path, sources: tuple[Path, ...], score_threshold: float | None, **options: Any
) -> Report:
    """Predict images, folders of them, or videos."""
    from paddlekit.recipes.prediction import Options, predict_sources

    chosen = Options(options["topk"], score_threshold, options["tile"], options["save_dir"])
    card, records = predict_sources(model, sources, chosen, options["backend"], options["devices"])
    return Report(records, _rows(records, card.score_threshold or 0))


@click.command()
@click.argument("model", type=PATH)
@click.option("--image", type=PATH, help="By default a generated one.")
@click.option("--batch-size", type=COUNT, default=8, show_default=True, help="For throughput.")
@reports
def benchmark(model: Path, image: Path | None, batch_size: int) -> Report:
    """Time MODEL in each runner that is installed, and compare their outputs."""
    from paddlekit.recipes.benchmark import compare_runners

    rows = compare_runners(model, image, batch_size)
    return Report(rows, table([list(rows[0]), *(list(row.values()) for row in rows)]))


@click.command()
@click.argument("model", type=PATH)
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option(
    "--api-key", envvar="PADDLEKIT_API_KEY", show_envvar=True, help="Clients send it as X-API-Key."
)
@click.option("--max-bytes", type=COUNT, default=32 << 20, show_default=True)
@click.option("--max-pixels", type=COUNT, default=50_000_000, show_default=True)
@click.option(
    "--max-queue", type=COUNT, default=32, show_default=True, help="Requests in progress."
)
@backend_option
def serve(
    model: Path, host: str, port: int, api_key: str | None, backend: str | None, **limits: int
) -> None:
    """Answer predictions over HTTP, with a page to try them on."""
    from paddlekit.utils import stack

    stack.require_extra("serve", "fastapi", "uvicorn", "python_multipart")
    from paddlekit.deploy import server

    server.serve(model, host, port, api_key, backend, server.Limits(**limits))
