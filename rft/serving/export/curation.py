"""Which rows of training data are worth handing on, and why each of the others is not."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rft.core.disk.images import image_id
from rft.core.identity import digest, fold, unit_hash
from rft.core.types import Example, Message, images_of, shown_images

_PUNCTUATION = re.compile(r"[.,;:!?\"“”。]+(?=\s|\Z)")
# With fewer others than this, cutting the commonest kind would lose much and balance nothing.
_LEAST_SHARE_OF_OTHERS = 0.1


@dataclass(frozen=True, kw_only=True)
class Row:
    example: Example
    kind: str
    """What is balanced."""
    chats: dict[str, list[Message]]
    """The columns that a trainer reads."""
    columns: dict[str, Any] = field(default_factory=dict)


def sound_rows(
    candidates: Iterable[Row | str], held_out: Iterable[Example], removed: Counter[str]
) -> Iterator[Row]:
    """Without repeats and rows about held-out problems. A text stands for a row that was refused for it."""
    barred = {key for example in held_out for key in _keys(example)}
    seen = set()
    for row in candidates:
        if isinstance(row, str):
            removed[row] += 1
        elif not barred.isdisjoint(_keys(row.example)):
            removed["held_out_problem"] += 1
        elif (content := _content(row)) in seen:
            removed["repeat"] += 1
        else:
            seen.add(content)
            yield row


def without_majority(rows: list[Row], seed: int) -> list[Row]:
    """A kind that outnumbers all the others together is cut to their number, but loses at most half."""
    # Rows that nobody has given a kind have nothing in common.
    if not (kinds := Counter(row.kind for row in rows if row.kind)):
        return rows
    ((commonest, count),) = kinds.most_common(1)
    others = len(rows) - count
    if others < _LEAST_SHARE_OF_OTHERS * len(rows):
        return rows
    places = [place for place, row in enumerate(rows) if row.kind == commonest]
    places.sort(key=lambda place: unit_hash(seed, place))
    cut = set(places[max(others, (count + 1) // 2) :])
    return [row for place, row in enumerate(rows) if place not in cut]


def _keys(example: Example) -> list[str]:
    """The split keeps equal questions apart, but not those that differ only in their punctuation."""
    texts = (example.question, *(turn["content"] for turn in example.context), *example.options)
    words = [fold(_PUNCTUATION.sub(" ", text)) for text in texts]
    images = [image_id(path) for path in shown_images(example)]
    return [*example.source_keys, digest(words, images, fold(example.answer))]


def _content(row: Row) -> str:
    turns = [turn for chat in row.chats.values() for turn in chat]
    return digest([fold(turn["content"]) for turn in turns], [image_id(path) for path in images_of(turns)])
