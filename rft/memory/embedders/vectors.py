"""One vector for a question and its images, of the text's size, so that a store can hold both kinds.

It is the text's vector plus an equally long one for the images, at right angles to it. So two questions
with the same text have a similarity of (1 + that of their images) / 2, and only the images rank them.
"""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from rft.core.errors import InputError
from rft.memory.embedders.text import Embedder, ImageEmbedder
from rft.memory.records import Query


def embed_queries(embedder: Embedder, queries: Sequence[Query]) -> np.ndarray:
    texts, paths = [query.text for query in queries], [path for query in queries for path in query.images]
    vectors = _unit_rows(embedder.embed(texts), len(texts), embedder.name, "text")
    if not paths:
        return vectors
    if not isinstance(embedder, ImageEmbedder):
        raise InputError(
            f"The embedder {embedder.name!r} cannot embed images. "
            "Give it an `image_embedder` name and an `embed_images(paths)`."
        )
    images = iter(_unit_rows(embedder.embed_images(paths), len(paths), embedder.image_embedder, "image"))
    return np.stack(
        [
            _joined(text, [next(images) for _ in query.images]) if query.images else text
            for text, query in zip(vectors, queries, strict=True)
        ]
    )


def try_embedder(embedder: Embedder, images: Iterable[tuple[str, ...]]) -> None:
    """Fail now if it cannot load. Its image model is tried only if some question has `images`."""
    embed_queries(embedder, [Query("a question", images=next(filter(None, images), ())[:1])])


def _joined(text: np.ndarray, images: list[np.ndarray]) -> np.ndarray:
    seen = np.sum(
        [image @ _projection(place, len(image), len(text)) for place, image in enumerate(images)], 0
    )
    seen -= (seen @ text) * text
    joint = text + seen / (np.linalg.norm(seen) or 1)
    return joint / np.linalg.norm(joint)


@functools.lru_cache(maxsize=64)
def _projection(place: int, inputs: int, outputs: int) -> np.ndarray:
    """A random rotation for each place in the list of images, which is what makes their order count."""
    # Stored vectors depend on this matrix, and only the legacy generator's stream is fixed for good.
    draws = np.random.RandomState(place).standard_normal((max(inputs, outputs), min(inputs, outputs)))
    basis, triangle = np.linalg.qr(draws)
    basis *= np.sign(np.diag(triangle))
    return (basis if inputs >= outputs else basis.T).astype(np.float32)


def _unit_rows(rows: np.ndarray, count: int, name: str, kind: str) -> np.ndarray:
    """A user's embedder that breaks its contract would spoil the ranking without any error."""
    vectors = np.asarray(rows, np.float32)
    if vectors.shape[:-1] != (count,) or not np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=0.01):
        raise InputError(f"The embedder {name!r} must return one vector of length 1 for each {kind}.")
    return vectors
