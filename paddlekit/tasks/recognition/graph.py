"""Checks a recognizer's exports, and puts its gallery inside an end-to-end one."""

import base64
import io

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Outputs
from paddlekit.inference.export_graph import ExportGraph
from paddlekit.inference.result import Result
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.stored.card import ModelCard
from paddlekit.stored.folder import GALLERY, write_gallery
from paddlekit.tasks.recognition.decoder import EndToEndRecognition, Recognition
from paddlekit.tasks.recognition.gallery import GAIN, Gallery
from paddlekit.tasks.recognition.result import RecognitionResult

_LEEWAY = 1e-3
_MOST_BYTES = 2**30  # With the network and in base64, that nears the 2 GiB of an ONNX file.


class RecognitionGraph(ExportGraph[Recognition], of=Recognition):
    end_to_end_class = EndToEndRecognition
    has_thresholds = True

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        gap = np.linalg.norm(expected[0] - actual[0], axis=-1).max()
        return None if gap <= _LEEWAY else f"embeddings that are off by {gap:.2g}"

    def metadata(self) -> dict[str, str]:
        """Only an end-to-end file is rewritten when classes change, so only it has the gallery."""
        if not self.card.is_end_to_end:
            return {}
        write_gallery(stored := io.BytesIO(), self.card)
        return {**super().metadata(), GALLERY: base64.b64encode(stored.getbuffer()).decode()}

    def constants(self) -> dict[str, np.ndarray]:
        """All that the graph knows of the gallery, so that another one can take its place."""
        gallery = Gallery.of(self.card)
        if gallery.photos.embeddings.nbytes + 2 * gallery.keys.nbytes > _MOST_BYTES:
            raise UsageError(
                f"{len(gallery.photos.files):,} stored photos don't fit in one ONNX file. Export "
                "without end_to_end, which keeps them in a file of their own."
            )
        arrays = {
            **gallery.whitening._asdict(),
            "keys": gallery.keys,
            "limit": gallery.limit,
            "classes": np.array([self.card.num_classes - 1], np.int64),
            "threshold": np.array([self.decoder.threshold], np.float32),
        }
        return {f"gallery/{name}": array for name, array in arrays.items()}

    def results(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        """`Gallery.compared`, `Gallery.scores` and `RecognitionResult.judged` as operators."""
        (embedding,), graph = outputs, outputs[0].graph
        centre, scale, directions, keys, limit, classes, threshold = (
            graph.constant(array, name=name) for name, array in self.constants().items()
        )
        standard = ((embedding - centre) * scale).unsqueeze(0)
        rest = standard - standard.op("Gemm", directions, transB=1) @ directions
        query = rest / (rest * standard).sum(1).maximum(1e-12).op("Sqrt")
        alike, count = query.op("Gemm", keys, transB=1).take(0), classes.take(0)
        limit = graph.concat(limit, alike.slice(count, alike.dim(0))).max(0)
        scores, ids = ((alike.slice(0, count) - limit) * GAIN).op("Sigmoid").topk()
        best = scores.slice(0, 1)
        first = (best >= threshold).cast(np.int64).take(0)
        ranked = graph.concat(1 - best, scores), graph.concat(classes, ids)
        parts = *(own.slice(first, count + 1) for own in ranked), alike, embedding
        return dict(zip(EndToEndRecognition.output_names, parts, strict=True))

    def output_shapes(self) -> dict[str, tuple[int | str, ...]]:
        return {"similarities": ("groups",), "embedding": (int(Gallery.of(self.card).parts.sum()),)}

    def without_thresholds(self) -> ModelCard:
        return self.card

    def result_mismatch(self, expected: Result, actual: Result) -> str | None:
        """Classes that tie may change places, so only the scores of the rows are compared."""
        assert isinstance(expected, RecognitionResult) and isinstance(actual, RecognitionResult)
        pairs = (expected.all_scores, actual.all_scores), (expected.scores, actual.scores)
        is_alike = all(a.shape == b.shape and np.allclose(a, b, atol=_LEEWAY) for a, b in pairs)
        return None if is_alike else "other scores"
