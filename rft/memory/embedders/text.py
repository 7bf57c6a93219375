"""Turning questions into unit vectors."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np

from rft.core.config.schema import MemorySettings
from rft.core.disk.places import real_place
from rft.memory.embedders.encoders import RecentVectors, load_encoder
from rft.memory.embedders.images import DEFAULT_IMAGE_EMBEDDER, ImageEncoder
from rft.memory.records import encodable

DEFAULT_EMBEDDER = MemorySettings.embedder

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


@runtime_checkable
class ImageEmbedder(Protocol):
    """What an embedder must also have for questions with images. A store records this name too."""

    @property
    def image_embedder(self) -> str: ...

    def embed_images(self, paths: Sequence[str]) -> np.ndarray:
        """One row of length 1 per image. Its size need not be the texts'."""
        ...


def image_embedder_of(embedder: Embedder) -> str:
    return embedder.image_embedder if isinstance(embedder, ImageEmbedder) else ""


class SentenceEmbedder:
    """A sentence-transformers model and an image encoder, by Hub id or folder. Each loads when first used."""

    def __init__(self, name: str = DEFAULT_EMBEDDER, image_embedder: str = DEFAULT_IMAGE_EMBEDDER) -> None:
        self.name = name
        self.image_embedder = image_embedder
        self._place = real_place(name)
        self._images = ImageEncoder(real_place(image_embedder))
        # Questions are compared with questions, and for such symmetric tasks E5 wants "query: " on both.
        self._prefix = "query: " if re.search(r"(^|[/_-])e5([_-]|$)", self._place.lower()) else ""
        self._recent = RecentVectors(_CACHED_TEXTS)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self._recent.rows(texts, self._encode)

    def embed_images(self, paths: Sequence[str]) -> np.ndarray:
        return self._images.embed(paths)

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
        def load(local: bool) -> Any:
            from sentence_transformers import SentenceTransformer

            return SentenceTransformer(self._place, device="cpu", local_files_only=local)

        expected = f"a sentence-transformers model, such as {DEFAULT_EMBEDDER}"
        return load_encoder("embedder", self._place, load, expected)


def make_embedder(settings: MemorySettings) -> Embedder:
    return SentenceEmbedder(settings.embedder, image_embedder=settings.image_embedder)
