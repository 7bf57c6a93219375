"""Files of requests and of replies, in the formats of OpenAI's Batch API, which `vllm run-batch` shares."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rft.core.disk.encoding import decode
from rft.core.disk.files import write_lines
from rft.core.errors import InputError, explained
from rft.core.terminal import remark
from rft.models.generation.remote.wire import read_replies

_NAME = re.compile(r"([1-9][0-9]*)\.(?:requests|replies)\.jsonl")
_LONGEST_REASON = 300


@dataclass(frozen=True)
class Reply:
    body: dict[str, Any] | None = None
    """A chat completion, whose tokens were paid for even if it has no text."""
    fault: str = ""
    """Why it is no answer."""
    status: object = None


class Exchange:
    """A file of requests, and the one that answers it. Each is read once."""

    def __init__(self, folder: Path, number: int) -> None:
        self.number = number
        self.requests = folder / f"{number}.requests.jsonl"
        self.replies = folder / f"{number}.replies.jsonl"

    def ask(self, bodies: Mapping[str, dict[str, Any]]) -> None:
        lines = (
            {"custom_id": id, "method": "POST", "url": "/v1/chat/completions", "body": body}
            for id, body in bodies.items()
        )
        write_records(self.requests, lines)

    @cached_property
    def asked(self) -> dict[str, dict[str, Any]]:
        """Each request's body, by id."""
        lines = list(read_records(self.requests))
        if not all(line and isinstance(line.get("body"), dict) for line in lines):
            raise InputError(f"{self.requests} is damaged. Delete it, and what it lacks is asked for again.")
        return {line["custom_id"]: line["body"] for line in lines if line}

    @cached_property
    def lines(self) -> list[dict[str, Any] | None]:
        """Of the replies. None for one that is no reply."""
        return [
            one if one and one.keys() & {"response", "error"} else None for one in read_records(self.replies)
        ]

    @cached_property
    def received(self) -> dict[str, Reply]:
        """By id. Of several, the first that is an answer."""
        replies: dict[str, Reply] = {}
        for line in filter(None, self.lines):
            if (id := line["custom_id"]) not in replies or replies[id].fault:
                replies[id] = _reply(line)
        return replies

    def reply_to(self, id: str) -> Reply:
        return self.received.get(id, Reply(fault="no reply"))

    def causes(self, ids: Iterable[str]) -> str:
        faults = Counter(self.reply_to(id).fault[:_LONGEST_REASON] for id in ids)
        return "; ".join(f"{fault.rstrip('.')} ({count:,})" for fault, count in faults.most_common(3))


def exchanges_in(folder: Path) -> list[Exchange]:
    numbers = {int(name[1]) for path in folder.glob("*") if (name := _NAME.fullmatch(path.name))}
    return [Exchange(folder, number) for number in sorted(numbers)]


def awaited(folder: Path) -> Exchange | None:
    """The latest, if it has no replies yet."""
    return next((one for one in exchanges_in(folder)[-1:] if not one.replies.exists()), None)


def write_records(path: Path, records: Iterable[dict[str, Any]]) -> None:
    # Some readers take these three for the end of a line.
    escapes = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    write_lines(path, (json.dumps(one, ensure_ascii=False).translate(escapes) + "\n" for one in records))


def read_records(path: Path) -> Iterator[dict[str, Any] | None]:
    """None for a line that cannot be read, or has no id."""
    if not path.exists():
        return
    with explained(f"Cannot read {path}", "Save it again."):
        data = path.read_bytes()
    # UTF-8 that is cut short within a character would be taken for another encoding.
    text, notes = decode(data.rstrip(bytes(range(128, 256))), str(path))
    for note in notes:
        remark(note)
    for line in text.split("\n"):
        # Files that are joined without a line break have two records on a line.
        while line := line.strip().removeprefix("\ufeff"):
            record, end = None, len(line)
            with contextlib.suppress(ValueError, RecursionError):
                record, end = json.JSONDecoder().raw_decode(line)
            yield record if isinstance(record, dict) and isinstance(record.get("custom_id"), str) else None
            line = line[end:] if isinstance(record, dict) else ""


def _reply(line: dict[str, Any]) -> Reply:
    response = line["response"] if isinstance(line.get("response"), dict) else {}
    body = response["body"] if isinstance(response.get("body"), dict) else {}
    status = response.get("status_code", 200)
    if (error := line.get("error") or body.get("error")) or status != 200:
        return Reply(fault=_words(error or body) or f"status {status}", status=status)
    try:
        completions = read_replies([body], ())
    except (LookupError, TypeError, AttributeError):
        return Reply(fault="a line that is no chat completion")
    if any(one.text.strip() for one in completions):
        return Reply(body)
    ran_out = any(choice.get("finish_reason") == "length" for choice in body["choices"])
    return Reply(body, "max_completion_tokens ran out before any text" if ran_out else "an empty reply")


def _words(error: Any) -> str:
    """vLLM has its error as text, or within another."""
    if not isinstance(error, dict):
        return " ".join(str(error).split())
    if error.get("error"):
        return _words(error["error"])
    return ": ".join(_words(part) for part in map(error.get, ("code", "message")) if isinstance(part, str))
