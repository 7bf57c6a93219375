"""The memory as the page's browser gets it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rft.core.errors import InputError
from rft.core.tools.calls import for_people
from rft.core.types import Lesson
from rft.memory.overview.browsing import kind_of_lesson, written_first
from rft.memory.overview.weaknesses import clusters_of, describe
from rft.memory.practice import is_outdated, is_practice, practised_ids
from rft.memory.records import Entry
from rft.memory.store import Store, find_store
from rft.report.run.phrases import Outcome
from rft.report.run.problems import Effect
from rft.report.run.thumbnails import Thumbnails
from rft.report.wording import clip
from rft.runs.store import migrate
from rft.runs.store.folder import RunFolder
from rft.tasks.presentation import Presentation, as_case

_MOST_LESSONS = 20_000
_MOST_EFFECTS = 5
_MOST_PRACTICE = 3
_MOST_CHARACTERS = 8_000_000
_TEXT_LIMITS = (2000, 1000, 500, 250, 120, 60)
_TEXTS = ("lesson", "question", "answer", "response", "wrong_answer", "reflection")
_KINDS = {"written": "written lesson", "case": "plain case"}
_FACTS = ("id", "error_type", "round", "uses", "helpful", "harmful", "status", "pinned")


@dataclass(frozen=True)
class Cluster:
    central: Lesson
    lessons: list[Lesson]


@dataclass(frozen=True)
class Remembered:
    """The lessons that are not deleted, as they stand now."""

    lessons: list[Lesson] = field(default_factory=list)
    """Without the practice."""
    clusters: list[Cluster] = field(default_factory=list)
    """Those of `rft memory stats`, the largest first."""
    as_measured: dict[str, Lesson] = field(default_factory=dict)
    """By id, without the edits that were made after the held-out set was measured."""
    trouble: str = ""
    """Why the memory could not be read."""
    practice: list[Lesson] = field(default_factory=list)

    def cluster_numbers(self) -> dict[str, int]:
        """From 1, by the lesson's id."""
        numbered = enumerate(self.clusters, 1)
        return {lesson.id: number for number, cluster in numbered for lesson in cluster.lessons}


def read_memory(run: RunFolder) -> Remembered:
    """From the stored vectors, so no embedder loads."""
    if find_store(run.memory) is None:
        return Remembered()
    try:
        store = Store(run.memory)
        rows = [row for row in store.read(store.rows) if row.lesson.status != "deleted"]
        lessons = {row.lesson.id: row.lesson for row in rows}
        as_measured = store.read(lambda: _before_later_edits(store, lessons, run))
    except InputError as error:
        return Remembered(trouble=str(error))
    entries = [Entry(row.lesson, vector=row.vector) for row in rows if not is_practice(row.lesson)]
    clusters = [
        Cluster(lessons[describe(group)["central_id"]], [entry.lesson for entry in group])
        for group in sorted(clusters_of(entries), key=len, reverse=True)
    ]
    practice = list(filter(is_practice, lessons.values()))
    return Remembered([entry.lesson for entry in entries], clusters, as_measured, practice=practice)


def lesson_rows(
    memory: Remembered,
    effects: Mapping[str, Sequence[Effect]],
    outcomes: Mapping[str, Outcome],
    thumbnails: Thumbnails,
) -> list[dict[str, Any]]:
    """Written lessons first, and of each kind those that fixed most. The mappings are by the lesson's id."""
    effects = {**effects, **{id: one.effects for id, one in outcomes.items()}}
    by_id, practice = {one.id: one for one in memory.lessons}, defaultdict(list)
    for made_up in memory.practice:
        for id in practised_ids(made_up):
            practice[id].append(made_up)

    def rank(one: Lesson) -> tuple[bool, int]:
        gain = sum(1 if effect.is_fix else -1 for effect in effects.get(one.id, ()))
        return kind_of_lesson(one) == "case", -gain

    kept, clusters = sorted(written_first(memory.lessons), key=rank)[:_MOST_LESSONS], memory.cluster_numbers()
    return [
        {name: getattr(lesson, name) for name in _FACTS}
        | texts
        | {
            "kind": _KINDS[kind_of_lesson(lesson)],
            "images": thumbnails.places(lesson.images),
            "cluster": clusters[lesson.id],
            "fixed": _listed([one for one in effects.get(lesson.id, ()) if one.is_fix]),
            "broke": _listed([one for one in effects.get(lesson.id, ()) if not one.is_fix]),
        }
        | ({"practice": _practice(lesson, practice[lesson.id], by_id)} if lesson.id in practice else {})
        | ({"phrase": _counts(outcomes[lesson.id])} if lesson.id in outcomes else {})
        for lesson, texts in zip(kept, _fitted(list(map(_texts, kept))), strict=True)
    ]


def shown_cases(
    memory: Remembered, ids: Iterable[str], presentation: Presentation, thumbnails: Thumbnails
) -> dict[str, dict[str, Any]]:
    """What the model read of these lessons when the held-out set was measured."""
    now, cases, texts = {one.id: one for one in (*memory.lessons, *memory.practice)}, {}, []
    for one in (memory.as_measured[id] for id in dict.fromkeys(ids) if id in now):
        case = as_case(one)
        texts.append(
            {"question": one.question, "response": case.response, "lesson": presentation.advice(case)}
        )
        cases[one.id] = {"images": thumbnails.places(one.images), "edited": one != now[one.id]}
        cases[one.id] |= {"is_practice": True} if is_practice(one) else {}
    return {id: case | own for (id, case), own in zip(cases.items(), _fitted(texts), strict=True)}


def _before_later_edits(store: Store, lessons: Mapping[str, Lesson], run: RunFolder) -> dict[str, Lesson]:
    found, edits = dict(lessons), store.events(kind=["edited"])
    if edits and (summary := run.summary.get()):
        measured = migrate.memory_head(run, summary, store)
        for place, edit in reversed(edits):
            if place > measured and edit.lesson_id in found:
                old = {name: text for name, text in edit.details.items() if name in _TEXTS}
                found[edit.lesson_id] = replace(found[edit.lesson_id], **old)
    return found


def _practice(lesson: Lesson, practice: Sequence[Lesson], lessons: Mapping[str, Lesson]) -> dict[str, Any]:
    """Cases are many, so theirs is only counted."""
    shown = practice[: _MOST_PRACTICE * (kind_of_lesson(lesson) == "written")]
    return {
        "total": len(practice),
        "outdated": sum(is_outdated(one, lessons) for one in practice),
        "some": [
            {"question": clip(one.question), "response": clip(for_people(one.response))} for one in shown
        ],
    }


def _counts(outcome: Outcome) -> dict[str, Any]:
    return {name: getattr(outcome, name) for name in ("arm", "total", "before", "after")}


def _listed(effects: Sequence[Effect]) -> dict[str, Any]:
    some = [
        {name: clip(for_people(getattr(one, name))) for name in ("question", "before", "after")}
        | {"held_out": one.is_held_out}
        for one in effects[:_MOST_EFFECTS]
    ]
    return {"total": len(effects), "held_out": sum(one.is_held_out for one in effects), "some": some}


def _texts(lesson: Lesson) -> dict[str, str]:
    repeats = {"response": lesson.answer, "reflection": lesson.lesson}
    return {name: text for name in _TEXTS if (text := getattr(lesson, name)) not in ("", repeats.get(name))}


def _fitted(rows: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """All texts are cut to one length, at which they fit in the page."""
    lengths = [len(text) for row in rows for text in row.values()]
    fitting = (one for one in _TEXT_LIMITS if sum(min(one, size) for size in lengths) <= _MOST_CHARACTERS)
    limit = next(fitting, _TEXT_LIMITS[-1])
    return [{name: clip(for_people(text), limit) for name, text in row.items()} for row in rows]
