"""Replies that were paid for, saved one by one, so that an outage costs none that had come."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from rft.core.generation import Completion, Generator, Request
from rft.core.identity import digest
from rft.models.generation.cache import ask_for_missing

_ENTRY = TypeAdapter(tuple[str, list[Completion]])


class Journalled:
    """A generator that is asked only what `path` does not hold yet."""

    def __init__(self, generator: Generator, path: Path) -> None:
        self._generator = generator
        self._path = path
        self.count_tokens, self.close = generator.count_tokens, generator.close

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        # Not by the images' paths, which change when the run folder moves. The seed names the problem.
        keys = [digest([turn["content"] for turn in one.messages], one.seed, one.n) for one in requests]
        return ask_for_missing(self._generator, requests, keys, dict(self._entries()).get, self._append)

    def _append(self, key: str, completions: list[Completion]) -> None:
        with self._path.open("a", encoding="ascii") as file:
            # The line break comes first, in case the last line was cut off.
            file.write("\n" + json.dumps([key, list(map(asdict, completions))]))

    def _entries(self) -> Iterator[tuple[str, list[Completion]]]:
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with contextlib.suppress(ValueError):
                yield _ENTRY.validate_python(json.loads(line))
