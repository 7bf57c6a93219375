"""The page's routes for finding and editing lessons."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from rft.core.disk.images import data_url
from rft.core.types import Lesson
from rft.memory.correcting import is_correction, state_of
from rft.memory.index import CALLER, Index
from rft.memory.memory import Memory
from rft.memory.overview.browsing import (
    count_kinds,
    kind_of_lesson,
    nearest_first,
    practice_outlook,
    with_words,
    written_first,
)
from rft.serving.server.desk import MAX_CORRECTION
from rft.serving.server.service import Service
from rft.serving.server.wire import Body, Json, Refusal, parse

THUMBNAIL = 240
_PER_PAGE = 25
_MOST_LISTED = 50
_FILTERS: dict[str, Callable[[Lesson], bool]] = {
    "active": lambda lesson: lesson.status == "active",
    "written": lambda lesson: lesson.status == "active" and kind_of_lesson(lesson) == "written",
    "cases": lambda lesson: lesson.status == "active" and kind_of_lesson(lesson) == "case",
    "practice": lambda lesson: lesson.status == "active" and kind_of_lesson(lesson) == "practice",
    "yours": lambda lesson: lesson.status == "active" and not lesson.run,
    "harmful": lambda lesson: lesson.status == "active" and lesson.harmful > lesson.helpful,
    "retired": lambda lesson: lesson.status != "active",
    "all": lambda lesson: True,
}
_Text = Annotated[str | None, Field(max_length=MAX_CORRECTION)]


class _Edit(Body):
    question: _Text = None
    answer: _Text = None
    response: _Text = None
    lesson: _Text = None
    pinned: bool | None = None
    status: Literal["active", "deleted"] | None = None


def lesson_routes(service: Service) -> APIRouter:
    routes, corrections = APIRouter(), service.folder.corrections

    def memory() -> Memory:
        if not service.folder.recipe.presentation:
            raise Refusal(404, "There is no memory here, so there are no lessons.")
        return service.folder.memory

    @routes.get("/page/lessons")
    def lessons(
        words: Annotated[str, Query(max_length=1000)] = "",
        by_meaning: bool = False,
        show: str = "active",
        start: Annotated[int, Query(ge=0)] = 0,
    ) -> Response:
        if by_meaning and words.strip():
            found = service.prompting.submit(nearest_first, memory(), words).result()
        else:
            with memory().indexed() as index:
                found = index.lessons[::-1]
            found = written_first(with_words(found, words))
        found = list(filter(_FILTERS.get(show, _FILTERS["active"]), found))
        # The last lesson of the last page may just have been retired.
        start = min(start, max(0, len(found) - 1) // _PER_PAGE * _PER_PAGE)
        with memory().indexed() as index:
            shown = [_shown(index, one) for one in found[start : start + _PER_PAGE]]
        counts = {"total": len(found), "kinds": count_kinds(found), "start": start, "per_page": _PER_PAGE}
        return Json(counts | {"lessons": shown})

    @routes.get("/page/lessons/{id}")
    def lesson(id: str) -> Response:
        entry = memory().get(id)
        uses = {
            name: [one.question for one in entry.history if one.kind == "credited" and one.effect == effect]
            for name, effect in (("fixed", 1), ("broke", -1))
        }
        with memory().indexed() as index:
            shown, practice = _shown(index, entry.lesson), index.practice_of(entry.lesson.id)
        return Json(
            shown
            | {name: own[-_MOST_LISTED:] for name, own in uses.items()}
            | {
                "response": corrections.own_response(entry.lesson),
                "practice": [one.question for one in practice[:_MOST_LISTED]],
                "outlook": practice_outlook(entry.lesson, practice),
                "images": [data_url(path, THUMBNAIL) for path in entry.lesson.images],
            }
        )

    @routes.post("/page/lessons/{id}")
    async def edit(id: str, request: Request) -> Response:
        changes = parse(_Edit, await request.body()).model_dump(exclude_none=True)
        if not changes.get("question", "unchanged").strip():
            raise Refusal(400, "A lesson is found by its question, so that cannot be empty.")
        status, store = changes.pop("status", None), memory()

        def apply() -> None:
            corrections.edit(id, **changes)
            if status:
                (store.restore if status == "active" else store.delete)(id)

        # A new question is embedded, which is that thread's work.
        await asyncio.wrap_future(service.prompting.submit(apply))
        return Json({})

    return routes


def _shown(index: Index, lesson: Lesson) -> dict[str, Any]:
    return {name: value for name, value in asdict(lesson).items() if name not in ("images", "sources")} | {
        "kind": kind_of_lesson(lesson),
        "practised": len(index.practice_of(lesson.id)),
        "is_outdated": index.is_outdated(lesson),
        "state": state_of(index, lesson) if is_correction(lesson) else None,
        "is_private": any(source.startswith(CALLER) for source in lesson.sources),
    }
