"""A scripted embedder, so that tests of the memory load no model."""

import re
import zlib
from collections.abc import Sequence

import numpy as np

from rft.core.disk.images import open_image


class WordEmbedder:
    """A hashed bag of words: texts are as similar as the words that they share. Images are thumbnails."""

    def __init__(self, name: str = "words", dimension: int = 384, image_embedder: str = "thumbnails") -> None:
        self.name = name
        self.dimension = dimension
        self.image_embedder = image_embedder

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        vectors = np.zeros((len(texts), self.dimension), np.float32)
        for row, text in enumerate(texts):
            for word in re.findall(r"\w+", text.casefold()) or [""]:
                vectors[row, zlib.crc32(word.encode()) % self.dimension] += 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def embed_images(self, paths: Sequence[str]) -> np.ndarray:
        vectors = (
            np.array([open_image(path).resize((6, 6)) for path in paths]).reshape(len(paths), -1) - 127.5
        )
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
