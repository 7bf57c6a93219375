"""The agent's cases, from arguments or a file, and its results."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from rft.core.disk.files import write_lines
from rft.core.disk.images import ImageError, image_id, stage_image
from rft.core.errors import InputError, explained
from rft.core.identity import problem_id
from rft.core.types import Attempt, Example, Grade
from rft.data.files.tables import read_rows, split_source
from rft.data.parsing.cells import UnusableRowError, cell_text, structured
from rft.data.parsing.image_cells import ImageFinder, image_sources
from rft.method.mistakes import Mistake

KEYS = ("image_path", "correct_answer", "negative_samples", "task_context", "question")
_MEANT_AS_IMAGE_PATH = ("image", "images", "image_paths")


def read_case(values: Any, origin: str, root: Path = Path()) -> Mistake:
    """`origin` names the case in messages. Its images' paths are relative to `root`."""
    try:
        if not isinstance(values, Mapping):
            raise UnusableRowError(f"it is not a dict with the keys {', '.join(KEYS)}")
        if not (answer := cell_text(values.get("correct_answer"))):
            raise UnusableRowError("it has no correct_answer")
        samples, images = _samples(values.get("negative_samples")), _images(values, root)
    except (UnusableRowError, ImageError) as error:
        raise InputError(f"{origin} cannot be used: {error}.") from None
    question = cell_text(values.get("question"))
    example = Example(
        id=problem_id(question, *map(image_id, images)),
        question=question,
        images=images,
        answer=answer,
        origin=origin,
        columns={"task_context": cell_text(values.get("task_context"))},
    )
    return Mistake(
        example, [Attempt(example_id=example.id, response=one, grade=Grade("wrong")) for one in samples]
    )


def read_cases(source: str) -> tuple[list[dict[str, Any]], list[Mistake]]:
    """Every row as it is, and as a case."""
    table = read_rows(source, expected=KEYS)
    if table.problems:
        raise InputError(
            f"{table.problems[0].replace(' is left out', ' cannot be used', 1)} Mend or remove it."
        )
    location = Path(split_source(source)[0]).expanduser()
    root = location if location.is_dir() else location.parent
    return [row.values for row in table.rows], [read_case(row.values, row.origin, root) for row in table.rows]


def write_results(results: Iterable[Mapping[str, Any]], path: Path) -> None:
    # Through text and back, because NaN is not JSON.
    rows = json.loads(json.dumps(list(results), default=_plain), parse_constant=lambda _: None)
    with explained(f"{path} cannot be written", "Name another file."):
        write_lines(path, [json.dumps(rows, ensure_ascii=False, indent=2), "\n"])


def _samples(value: Any) -> list[str]:
    # Text is never split, since an answer may hold any separator.
    value = structured(value.tolist() if hasattr(value, "tolist") else value)
    if isinstance(value, dict) or not isinstance(value, Iterable) or isinstance(value, str | bytes):
        value = [value] if cell_text(value) else []
    if not (samples := list(map(cell_text, value))):
        raise UnusableRowError("it has no negative_samples")
    return samples


def _images(values: Mapping[str, Any], root: Path) -> tuple[str, ...]:
    if "image_path" not in values and (near := [key for key in _MEANT_AS_IMAGE_PATH if key in values]):
        raise UnusableRowError(f"its {near[0]} would not be shown to the model; call that image_path")
    given, files = values.get("image_path"), []
    for one in given if isinstance(given, list | tuple) else [given]:
        if isinstance(one, Image.Image):
            files.append(stage_image(one))
        else:
            files += ImageFinder(root.absolute()).files(image_sources(one))
    return tuple(files)


def _plain(value: Any) -> Any:
    if isinstance(value, Image.Image):
        return os.fsdecode(getattr(value, "filename", "")) or None
    if isinstance(value, bytes):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)
