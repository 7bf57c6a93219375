"""A data export: curated rows as JSON Lines, in TRL's conversational formats, with their images."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from rft.core.disk.files import RecordFile, write_lines
from rft.core.disk.images import image_id, keep_image, open_image
from rft.core.errors import InputError
from rft.core.terminal import tallied
from rft.core.tools.calls import structured_turns, tools_of
from rft.core.types import images_of
from rft.memory.records import encodable
from rft.method.traces import balanced
from rft.models.generation.chat import in_parts
from rft.runs.store.answer_settings import stored_config
from rft.runs.store.damage import FOR_DATA
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_splits
from rft.runs.store.model_manifest import EXPORT_FORMAT
from rft.serving.export.curation import Row, sound_rows, without_majority
from rft.serving.export.destination import Destination
from rft.serving.export.rows import FEEDBACK, PRACTICE, Rounds

_CURES = {
    "pairs": (
        "A pair needs a wrong and a right answer to one problem. Supervised rounds make none, and a model "
        "that has started from the answers may make no mistakes: try warmup.answers=false."
    ),
    "reflection-tuning": "A trace that corrects itself needs a wrong and a right answer to one problem.",
    "instructions": "They come from written reflections: use method=reflect, and a stronger reflector.",
    PRACTICE: "`rft check` says whether a run makes practice, and its report why any was dropped.",
}


@dataclass(frozen=True, kw_only=True)
class DataExport:
    """Its manifest."""

    format: int = EXPORT_FORMAT
    kind: str
    rows: int
    kinds: dict[str, int]
    """Of the rows kept: their error types, for traces `corrected` and `kept`, and for practice its source."""
    removed: dict[str, int]
    """By reason."""


def export_data(run: RunFolder, kind: str, destination: Destination, balance: bool = True) -> DataExport:
    config, splits = stored_config(run, FOR_DATA), stored_splits(run)
    rounds = Rounds(run, config, splits)
    source = {
        "pairs": rounds.pairs,
        "reflection-tuning": rounds.traces,
        "instructions": rounds.instructions,
        PRACTICE: rounds.practice,
    }
    removed: Counter[str] = Counter()
    rows = sound = list(sound_rows(source[kind](), [*splits.validation, *splits.eval], removed))
    if balance and kind != PRACTICE:
        is_traces = kind == "reflection-tuning"
        own = [row for row in sound if row.kind not in (FEEDBACK, PRACTICE)]
        rows = [row for row in sound if row.kind in (FEEDBACK, PRACTICE)]
        rows += balanced(own, config.seed) if is_traces else without_majority(own, config.seed)
        removed += {"unbalanced": len(sound) - len(rows)}
    if not rows:
        why = f" Removed: {tallied(removed.items())}." if removed else ""
        raise InputError(f"{run.path} has no rows to export as {kind}.{why} {_CURES[kind]}")

    sees = any(images_of(chat) for row in rows for chat in row.chats.values())
    with destination.staged() as folder:
        images = folder / destination.images if sees else None
        lines = (encodable(json.dumps(_columns(row, images), ensure_ascii=False)) + "\n" for row in rows)
        write_lines(folder / destination.rows, lines)
        record = DataExport(
            kind=kind,
            rows=len(rows),
            kinds=dict(Counter(row.kind for row in rows).most_common()),
            removed=dict(removed.most_common()),
        )
        RecordFile(folder / destination.manifest, DataExport).write(record)
    return record


def _columns(row: Row, images: Path | None) -> dict[str, Any]:
    """TRL takes any `images` column for vision data, and Arrow needs every turn in the same form."""
    others = row.columns | {"example_id": row.example.id}
    if tools := tools_of(row.chats.get("prompt", ())):
        # As text, or Arrow would give every tool the arguments of all.
        chats = {name: structured_turns(chat) for name, chat in row.chats.items()}
        return chats | {"tools": json.dumps(tools, ensure_ascii=False)} | others
    if images is None:
        return row.chats | others
    kept = [_as_seen(path, images) for chat in row.chats.values() for path in images_of(chat)]
    chats = {name: list(map(in_parts, chat)) for name, chat in row.chats.items()}
    return chats | {"images": [f"{images.name}/{path.name}" for path in kept]} | others


def _as_seen(path: str, folder: Path) -> Path:
    """Another loader would not flatten transparency or turn a photograph as rft did."""
    with Image.open(path) as image:
        if image.mode == "RGB" and not image.has_transparency_data and not image.getexif():
            return keep_image(path, folder)
    target = folder / f"rft-{image_id(path)}.png"
    if not target.exists():
        folder.mkdir(exist_ok=True)
        open_image(path).save(target)
    return target
