"""A scripted embedder, so that tests of the memory load no model."""

import re
import zlib
from collections.abc import Sequence

import numpy as np


class WordEmbedder:
    """A hashed bag of words: texts are as similar as the words that they share."""

    def __init__(self, name: str = "words", dimension: int = 384) -> None:
        self.name = name
        self.dimension = dimension

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        vectors = np.zeros((len(texts), self.dimension), np.float32)
        for row, text in enumerate(texts):
            for word in re.findall(r"\w+", text.casefold()) or [""]:
                vectors[row, zlib.crc32(word.encode()) % self.dimension] += 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
