"""How alike two questions are in their words and the words' order, which an embedding hardly sees."""

import functools
import re

from rapidfuzz.distance import Indel

_COMPARED_WORDS = 256


def same_shape(question: str, other: str) -> float:
    """The share of words that the two have in the same order."""
    return Indel.normalized_similarity(words(question), words(other))


@functools.lru_cache(maxsize=2**14)
def words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+|[^\w\s]", text.casefold())[-_COMPARED_WORDS:])
