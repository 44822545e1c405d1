"""Turns phrases into the vectors with which OWL-ViT scores its boxes."""

import collections
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from paddlekit.nn.cpu import fusing
from paddlekit.nn.programs import Decoded, Program
from paddlekit.runtime import logging, stack
from paddlekit.tasks.det.owlvit import published
from paddlekit.tasks.det.owlvit.network import TextTower
from paddlekit.weights.state import State

Tokenizer = Callable[[str], list[int]]

# Bare words score far worse. Other templates, and a mean over several, do no better.
_TEMPLATE = "a photo of a {}"
_START, _END = "<|startoftext|>", "<|endoftext|>"
_PIECES = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
_HEAD_WIDTH, _TEXTS_AT_ONCE = 64, 64


def tokenizer_of(vocabulary: dict[str, int], merges: Sequence[Sequence[str]]) -> Tokenizer:
    """Build CLIP's tokenizer, from a description that `tokenizers` reads before and after 1.0."""
    stack.require("tokenizers")
    import tokenizers

    words = {"type": "Split", "pattern": {"Regex": _PIECES}, "behavior": "Removed", "invert": True}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    description = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [words, {**as_bytes, "use_regex": False}],
        },
        "model": {
            "type": "BPE",
            "vocab": vocabulary,
            "merges": merges,
            "end_of_word_suffix": "</w>",
        },
    }
    built: Any = tokenizers.Tokenizer.from_str(json.dumps(description))
    encoder = built.compile() if hasattr(built, "compile") else built
    return lambda text: [vocabulary[_START], *encoder.encode(text).ids, vocabulary[_END]]


def published_tokenizer() -> Tokenizer:
    lines = published.MERGES.fetch().read_text("utf-8").splitlines()[1:]
    vocabulary = json.loads(published.VOCABULARY.fetch().read_bytes())
    return tokenizer_of(vocabulary, [line.split() for line in lines])


class TextEncoder:
    def __init__(self, state: State, tokenize: Tokenizer) -> None:
        self._vocabulary, self._positions = state["vocabulary"], state["positions"]
        self._tokenize, width = tokenize, self._positions.shape[1]
        layers = sum(name.endswith(".mix.bias") for name in state)
        tower = published.filled(lambda: TextTower(width, layers, width // _HEAD_WIDTH), state)
        self._program = Program(Decoded(tower, lambda vectors: [vectors]), training=False)

    @classmethod
    def load(cls) -> "TextEncoder":
        return cls(published.read_tower(is_text=True), published_tokenizer())

    def embed(self, rows: Sequence[Sequence[int]]) -> np.ndarray:
        """Give a unit vector for each row of tokens. Rows of one length go together, unpadded."""
        by_length = collections.defaultdict(list)
        for number, row in enumerate(rows):
            by_length[len(row)].append(number)
        batches = [
            numbers[start : start + _TEXTS_AT_ONCE]
            for numbers in by_length.values()
            for start in range(0, len(numbers), _TEXTS_AT_ONCE)
        ]
        vectors = np.empty((len(rows), self._positions.shape[1]), np.float32)
        packed: fusing.PackedWeights = {}
        for batch in logging.with_progress(batches, "Reading the words"):
            ids = np.array([rows[number] for number in batch])
            tokens = self._vocabulary[ids] + self._positions[: ids.shape[1]]
            (vectors[batch],) = self._program.run(tokens, packed)
        return vectors

    def _prompt(self, phrase: str) -> list[int]:
        """The tower reads few tokens, so a long phrase loses its template, and then its end."""
        room = len(self._positions)
        if len(tokens := self._tokenize(_TEMPLATE.format(phrase))) > room:
            tokens = self._tokenize(phrase)
        if len(tokens) > room:
            logging.info_once(
                f"OWLViT reads only the first {room - 2} syllables or so of {phrase!r}."
            )
            tokens = [*tokens[: room - 1], tokens[-1]]
        return tokens

    def queries(self, phrases: Sequence[str]) -> np.ndarray:
        return self.embed(list(map(self._prompt, phrases)))


def embed_phrases(phrases: Sequence[str]) -> np.ndarray:
    """Give [phrases, width] queries. Each call loads the text tower, so ask for all at once."""
    return TextEncoder.load().queries(phrases)
