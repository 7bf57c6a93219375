"""Lessons in a terminal. Every cell is a `Text` of `printable` characters, so no lesson can act as markup."""

import json
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rft.core.terminal import counted, printable
from rft.core.types import Lesson
from rft.memory.overview.browsing import Kind, count_kinds, kind_of_lesson, practice_outlook
from rft.memory.practice import PRACTICE, practised_ids
from rft.memory.records import Entry, Event, Hit

_CELL_CHARACTERS = 120
_JSON_ROWS_AT_ONCE = 500
_SHORT_ID = 8
_USES_SHOWN = _PRACTICE_SHOWN = 10
_PROSE_COLUMNS = ("question", "lesson", "response", "typical question")
_TOTALS = {
    "mistakes": "mistakes",
    "lessons": "entries",
    "uses": "uses",
    "helpful": "helpful",
    "harmful": "harmful",
}
_CASE = ("lesson", "answer", "response", "wrong_answer", "reflection")


def state(lesson: Lesson) -> str:
    return "pinned" if lesson.pinned and lesson.status == "active" else lesson.status


def tally(kinds: Counter[Kind]) -> str:
    *first, last = [
        counted(kinds["written"], "written lesson"),
        counted(kinds["case"], "plain case"),
        *[counted(kinds["practice"], "practice problem")] * bool(kinds["practice"]),
    ]
    return f"{', '.join(first)} and {last}"


def print_lessons(lessons: Sequence[Lesson], limit: int) -> None:
    rows = []
    for lesson in lessons[:limit]:
        name = _stack(lesson.id[:_SHORT_ID], kind_of_lesson(lesson))
        labels = [name, lesson.round, _stack(state(lesson), lesson.error_type)]
        rows.append([*labels, _record(lesson), _question(lesson), _advice(lesson)])
    headings = [_stack("id,", "kind"), "round", _stack("status,", "type"), _stack("helped/", "harmed")]
    _print_table([*headings, "question", "lesson"], rows)
    more = f" Showing the first {limit:,}: add --limit 0 for all." if len(lessons) > limit else ""
    _print(f"Found {tally(count_kinds(lessons))}.{more}")


def print_json(lessons: Sequence[Lesson]) -> None:
    print("[", end="")
    for start in range(0, len(lessons), _JSON_ROWS_AT_ONCE):
        rows = [vars(lesson) for lesson in lessons[start : start + _JSON_ROWS_AT_ONCE]]
        # pydantic's is three times as fast, but leaves raw what a terminal might act on or a locale lack.
        text = to_json(rows).decode()
        if not text.isascii() or "\x7f" in text:
            text = json.dumps(rows, separators=(",", ":"))
        print("," if start else "", text[1:-1], sep="", end="")
    print("]")


def print_hits(hits: Sequence[Hit]) -> None:
    rows = []
    for hit in hits:
        lesson, term = hit.lesson, hit.score - hit.similarity
        name = _stack(lesson.id[:_SHORT_ID], "pinned" if lesson.pinned else "")
        numbers = [f"{hit.score:.3f}", f"{hit.similarity:.3f}", _stack(f"{term:+.3f}", _record(lesson))]
        rows.append([name, *numbers, _question(lesson), _advice(lesson)])
    _print_table(["id", "score", "similarity", "record", "question", "lesson"], rows)
    _print(
        "score = similarity of the questions + record (helped/harmed). Pinned lessons come first."
        if hits
        else "No active lessons were found."
    )


def print_trace(entry: Entry) -> None:
    lesson = entry.lesson
    kind = kind_of_lesson(lesson)
    _print(f"{'Entry' if kind == 'practice' else 'Lesson'} {lesson.id} ({kind}, {state(lesson)})", "bold")
    _print_fields(
        {"question": lesson.question, "images": "\n".join(lesson.images)}
        | {name: getattr(lesson, name) for name in (*_CASE, "error_type")}
        | {"record": f"used {lesson.uses}, helped {lesson.helpful}, harmed {lesson.harmful}"}
        | {"practice_of": ", ".join(practised_ids(lesson))}
        | {"withheld_from": ", ".join(one for one in lesson.sources if not one.startswith(PRACTICE))}
    )
    for event in entry.history:
        if event.kind == "credited":
            continue
        _print(f"\n{event.kind.capitalize()}{_when(event)}", "bold")
        if event.kind in ("added", "merged"):
            offered = {"question": event.question} | {name: event.details.get(name) for name in _CASE}
            _print_fields({name: text for name, text in offered.items() if text != getattr(lesson, name)})
        else:
            prefix = "old_" if event.kind == "edited" else ""
            _print_fields({prefix + name: str(value) for name, value in event.details.items()})
    for title, effect in (("Helped", 1), ("Harmed", -1)):
        uses = [event for event in entry.history if event.kind == "credited" and event.effect == effect]
        if uses:
            latest = f", the latest {_USES_SHOWN} (--json has all)" if len(uses) > _USES_SHOWN else ""
            _print(f"\n{title} on {counted(len(uses), 'problem')}{latest}", "bold")
            rows = [[use.round, use.example_id, use.question] for use in uses[-_USES_SHOWN:]]
            _print_table(["round", "problem", "question"], rows)


def print_practice(lesson: Lesson, practice: Sequence[Lesson]) -> None:
    if practice:
        first = f", the first {_PRACTICE_SHOWN} (--json has all)" * (len(practice) > _PRACTICE_SHOWN)
        _print(f"\n{counted(len(practice), 'practice problem')}{first}", "bold")
        rows = [[one.id[:_SHORT_ID], one.question, one.response] for one in practice[:_PRACTICE_SHOWN]]
        _print_table(["id", "question", "response"], rows)
        _print(practice_outlook(lesson, practice))


def print_stats(summary: dict[str, Any]) -> None:
    statuses = "".join(f", {count:,} {status}" for status, count in sorted(summary["status"].items()))
    _print(f"{tally(summary['kinds'])}, from {counted(summary['mistakes'], 'mistake')}{statuses}.")
    _print(f"Embedder: {summary['embedder']}")
    for title, section, column, key in (
        ("By error type", "error_types", "error type", "error_type"),
        ("By cluster of similar questions", "clusters", "typical question", "central_question"),
        ("By the round that first stored them", "rounds", "round", "round"),
    ):
        if summary[section]:
            _print(f"\n{title}", "bold")
            rows = [[str(row[key]) or "(none)", *map(row.get, _TOTALS)] for row in summary[section]]
            _print_table([column, *_TOTALS.values()], rows)


def _stack(upper: str, lower: str) -> str:
    """Two values in one column: a terminal is short of width, and a pipe wants one line per lesson."""
    return ("\n" if sys.stdout.isatty() else " ").join([upper, lower]).strip()


def _question(lesson: Lesson) -> str:
    return f"({counted(len(lesson.images), 'image')}) {lesson.question}" if lesson.images else lesson.question


def _advice(lesson: Lesson) -> str:
    return lesson.lesson.strip() or f"({kind_of_lesson(lesson)}) {lesson.answer or lesson.response}"


def _record(lesson: Lesson) -> str:
    return f"{lesson.helpful}/{lesson.harmful}"


def _when(event: Event) -> str:
    return (f" in round {event.round}" if event.round else "") + (f" of {event.run}" if event.run else "")


def _print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        prose = column in _PROSE_COLUMNS
        table.add_column(column, no_wrap=not prose, overflow="fold", max_width=None if prose else 32)
    for row in rows:
        cells: Iterable[str] = (
            _excerpt(str(cell)) if column in _PROSE_COLUMNS else str(cell)
            for column, cell in zip(columns, row, strict=True)
        )
        table.add_row(*(Text(printable(cell)) for cell in cells))
    if rows:
        _console().print(table)


def _print_fields(fields: dict[str, Any]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", min_width=13, no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in fields.items():
        if value:
            grid.add_row(Text(printable(name.replace("_", " "))), Text(printable(value)))
    if grid.row_count:
        _console().print(grid)


def _excerpt(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _CELL_CHARACTERS else line[: _CELL_CHARACTERS - 3] + "..."


def _print(text: str, style: str = "") -> None:
    _console().print(Text(printable(text), style), soft_wrap=True)


def _console() -> Console:
    # Into a pipe, cells are not wrapped, so that grep finds a phrase.
    return Console(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else 400)
