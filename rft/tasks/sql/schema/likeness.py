"""How alike a question's word and a word in a name are: by stem, as an abbreviation, or in meaning."""

import functools
import importlib.metadata
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from rft.core.meanings import stem
from rft.tasks.sql.schema.values import SMALL_WORDS

_SHORTENED, _GLUED, _FRAMING = 0.85, 0.7, 0.7
_SHORTEST_PART, _SHORTEST_GLUED = 3, 4
# Cosines below the first count for nothing, and those above the second as much as a meaning can.
_UNRELATED, _SYNONYMOUS, _MEANING = 0.1, 0.45, 0.8
_DESPITE_ITSELF = 0.7
_ASKING = re.compile(r"\w{3,}est|please|one|two|three|four|five|ten")


class Lexicon:
    def __init__(self, words: Sequence[str]) -> None:
        self._words, self._vectors = words, vectors(words)
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        for index, word in enumerate(words):
            self._by_stem[stem(word)].append(index)
        self.likeness = functools.lru_cache(maxsize=4096)(self._likeness)

    def _likeness(self, word: str) -> np.ndarray:
        """From 0 to 1, for each word of the lexicon."""
        like, root = np.zeros(len(self._words), np.float32), stem(word)
        if word in SMALL_WORDS or word.isdigit():
            # "Order" and "return" may frame the question, or name a table.
            like[self._by_stem.get(root, [])] = _FRAMING * (len(word) > _SHORTEST_PART)
            return like
        if not _ASKING.fullmatch(word):
            cosines = self._vectors @ vectors([word])[0]
            like = _MEANING * np.clip((cosines - _UNRELATED) / (_SYNONYMOUS - _UNRELATED), 0, 1)
            # A word that the schema has is seldom meant for another.
            like *= _DESPITE_ITSELF if root in self._by_stem else 1
        for index, own in enumerate(self._words):
            if own[0] == word[0] and _is_short_for(own, word):
                like[index] = _SHORTENED
            elif len(root) >= _SHORTEST_GLUED and root in own and len(own) >= len(root) + _SHORTEST_GLUED:
                like[index] = max(like[index], _GLUED)
        like[self._by_stem.get(root, [])] = 1
        return like


def vectors(texts: Sequence[str]) -> np.ndarray:
    """Of length 1."""
    tokenizer, table = _word_vectors()
    tokens = (tokenizer.encode(text, add_special_tokens=False).ids for text in texts)
    sums = np.array([table[ids].sum(0, dtype=np.float32) for ids in tokens]).reshape(-1, table.shape[1])
    return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-9)


@functools.cache
def _word_vectors() -> tuple[Tokenizer, np.ndarray]:
    """WordLlama's wheel holds them. Importing it would set up logging, and its loader would download."""
    file = importlib.metadata.distribution("wordllama").locate_file
    tokenizer = Tokenizer.from_file(str(file("wordllama/tokenizers/l2_supercat_tokenizer_config.json")))
    return tokenizer, load_file(str(file("wordllama/weights/l2_supercat_256.safetensors")))[
        "embedding.weight"
    ]


def _is_short_for(short: str, word: str) -> bool:
    """As "cust" for "customers", and "qty" for "quantity"."""
    if not _SHORTEST_PART <= len(short) < len(word):
        return False
    letters = iter(word)
    return word.startswith(short) or (
        set(short[1:]).isdisjoint("aeiou") and all(one in letters for one in short)
    )
