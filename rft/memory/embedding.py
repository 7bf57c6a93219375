"""Turning questions into unit vectors."""

import re
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from rft.errors import InputError
from rft.memory.records import encodable

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

_CACHED_TEXTS = 50_000
# Room in the model's window for its special tokens, a prefix, and a word that splits anew at a cut.
_RESERVED_TOKENS = 16


class Embedder(Protocol):
    """Anything that maps texts to vectors. A store records `name`, and refuses an embedder with another."""

    @property
    def name(self) -> str: ...

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """One row of length 1 per text, whatever else is in the batch."""
        ...


class SentenceEmbedder:
    """A sentence-transformers model, by Hub id or folder. It is loaded when the first text is embedded."""

    def __init__(self, name: str = DEFAULT_EMBEDDER, device: str = "cpu") -> None:
        self.name = name
        self._device = device
        # Questions are compared with questions, and for such symmetric tasks E5 wants "query: " on both.
        self._prefix = "query: " if re.search(r"(^|[/_-])e5([_-]|$)", name.lower()) else ""
        self._recent: OrderedDict[str, np.ndarray] = OrderedDict()

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        if not texts:
            return np.empty((0, 0), np.float32)
        if unseen := [text for text in dict.fromkeys(texts) if text not in self._recent]:
            self._recent.update(zip(unseen, self._encode(unseen), strict=True))
        vectors = np.stack([self._recent[text] for text in texts])
        for text in texts:
            self._recent.move_to_end(text)
        while len(self._recent) > _CACHED_TEXTS:
            self._recent.popitem(last=False)
        return vectors

    def _encode(self, texts: list[str]) -> list[np.ndarray]:
        """A long text is the mean of its windows: cut short, questions under one preamble would be equal."""
        windows = [self._windows(encodable(text)) for text in texts]
        pieces = [self._prefix + piece for text in windows for piece in text]
        encoded = self._model.encode(pieces, normalize_embeddings=True, show_progress_bar=False)
        ends = np.cumsum([len(text) for text in windows])
        sums = [rows.sum(axis=0, dtype=np.float32) for rows in np.split(encoded, ends[:-1])]
        return [total / np.linalg.norm(total) for total in sums]

    def _windows(self, text: str) -> list[str]:
        """`text` in the fewest equal parts that the model reads whole."""
        room = min(self._model.max_seq_length or 512, 8192) - _RESERVED_TOKENS
        if len(text.encode()) <= room or not getattr(self._model.tokenizer, "is_fast", False):
            return [text]
        spans = self._model.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )["offset_mapping"]
        parts = -(-len(spans) // room)
        cuts = [spans[len(spans) * part // parts][0] for part in range(1, parts)]
        return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]

    @cached_property
    def _model(self) -> Any:
        if self.name.startswith((".", "/")) and not Path(self.name).is_dir():
            raise InputError(f"The embedder's folder {self.name} does not exist. Give a folder or a Hub id.")
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging

        bars = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        try:
            try:
                # A cached model needs no network, and asking an unreachable Hub first takes minutes.
                return SentenceTransformer(self.name, device=self._device, local_files_only=True)
            except (OSError, ValueError):
                return SentenceTransformer(self.name, device=self._device)
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"The embedder {self.name!r} could not be loaded ({cause}). "
                f"Give the Hub id or folder of a sentence-transformers model, such as {DEFAULT_EMBEDDER}."
            ) from error
        finally:
            if bars:
                logging.enable_progress_bar()
