"""What `rft.tasks.python.rendering` has the code call."""

from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import Any

caught: set[str] = set()


def note(error: BaseException) -> None:
    if len(caught) < 100:
        caught.add(f"{type(error).__name__}: {str(error)[:200]}")


def joined(function: Any, items: Iterable) -> Iterator:
    return chain.from_iterable(map(function, items))


def flat(parts: Iterable) -> Iterator:
    return chain.from_iterable(parts)


def lazy_zip(*parts: Iterable, strict: bool = False) -> Iterator:
    return iter(zip(*parts, strict=strict)) if strict or not parts else map(lambda *row: row, *parts)


def lazy_enumerate(iterable: Iterable, start: int = 0) -> Iterator:
    return lazy_zip(count(start), iterable)


def lazy_reversed(items: Any) -> Iterator:
    return iter(reversed(items))


def turned(items: Any) -> Any:
    return list(items)[::-1] if isinstance(items, (set, frozenset)) else items


def popping(items: Any) -> Any:
    if isinstance(items, set) and len(items) > 1:
        caught.add("set.pop: Monty pops another item than Python may")
    return items
