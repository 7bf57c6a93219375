"""Replies shared between runs, so that the jobs of a sweep sample what they have in common once."""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.disk.images import image_id
from rft.core.errors import explained
from rft.core.generation import Completion, Generator, Policy, Request, Scoring
from rft.core.types import Message, images_of
from rft.models.generation.chat import ChatFormat

Key = TypeVar("Key")

_REPLY = TypeAdapter(list[Completion])
# An adapter is known by its content, so that two runs that trained the same one share. A model is too large.
_LARGEST_HASHED = 2**28


def ask_for_missing(
    generator: Generator,
    requests: Sequence[Request],
    keys: Sequence[Key],
    read: Callable[[Key], list[Completion] | None],
    write: Callable[[Key, list[Completion]], None],
) -> Iterator[tuple[int, list[Completion]]]:
    """The replies that `read` finds, and then the others, each written before it is handed on."""
    missing = []
    for index, key in enumerate(keys):
        if completions := read(key):
            yield index, completions
        else:
            missing.append(index)
    if missing:
        for place, completions in generator.generate([requests[index] for index in missing]):
            write(keys[missing[place]], completions)
            yield missing[place], completions


class CachedPolicy:
    """A policy that is asked only what `backend.cache` does not hold yet."""

    def __init__(
        self, policy: Policy, model: ModelSettings, backend: BackendSettings, chat: ChatFormat
    ) -> None:
        self._policy = policy
        self._chat = chat
        self._folder = Path(str(backend.cache)).expanduser()
        self._base = [
            asdict(model),
            chat.revision,
            _weights(Path(str(model.name))),
            backend.name,
            backend.args,
        ]
        self._trained: list[object] = []
        self.stream, self.count_tokens = policy.stream, policy.count_tokens
        self.release, self.close = policy.release, policy.close
        with explained(f"backend.cache={backend.cache} cannot be written", "Name another folder."):
            self._folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._folder).close()

    def use(self, checkpoint: Path | None) -> None:
        self._trained = _weights(checkpoint) if checkpoint else []
        self._policy.use(checkpoint)

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        return ask_for_missing(self._policy, requests, list(map(self._path, requests)), _read, _write)

    def log_likelihood(self, messages: list[Message], response: str) -> float | None:
        return self._policy.log_likelihood(messages, response) if isinstance(self._policy, Scoring) else None

    def _path(self, request: Request) -> Path:
        shown = self._chat.render(request.messages), list(map(image_id, images_of(request.messages)))
        settings = asdict(replace(request, messages=[], seed=request.seed if request.temperature else 0))
        if request.constraint is None:
            del settings["constraint"]
        text = json.dumps([self._base, self._trained, shown, settings], sort_keys=True)
        key = hashlib.sha256(text.encode()).hexdigest()
        return self._folder / key[:2] / f"{key[2:]}.json"


def _weights(folder: Path) -> list[object]:
    def identify(file: Path) -> object:
        status = file.stat()
        if status.st_size > _LARGEST_HASHED:
            return status.st_size, status.st_mtime_ns
        return hashlib.sha256(file.read_bytes()).hexdigest()

    return [identify(file) for file in sorted([*folder.glob("*.safetensors"), *folder.glob("*model*.bin")])]


def _read(path: Path) -> list[Completion]:
    """A file that another job is writing, or that a crash cut short, does not parse and is sampled again."""
    with contextlib.suppress(OSError, ValueError):
        return _REPLY.validate_python(json.loads(path.read_bytes()))
    return []


def _write(path: Path, completions: list[Completion]) -> None:
    # The run keeps its own copy, so a full cache must not stop it.
    with contextlib.suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(list(map(asdict, completions))), encoding="ascii")
