"""The page at `/`, and the routes under `/page` that it calls. They are the page's own, and may change."""

import asyncio
import functools
import itertools
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from rft.core.arms import ARMS
from rft.core.disk.images import data_url
from rft.core.types import Lesson
from rft.memory.memory import Memory
from rft.runs.results.changes import Remeasured
from rft.runs.results.review import Unsolved, worth_correcting
from rft.runs.store.feedback import unjudged
from rft.serving.server.api import take_feedback
from rft.serving.server.feedback import MAX_CORRECTION, Verdict
from rft.serving.server.measuring import Measurement
from rft.serving.server.service import Service
from rft.serving.server.wire import Body, Json, Refusal, parse

_STATIC = Path(__file__).with_name("static")
_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_PER_PAGE = 25
_MOST_LISTED = 50
_FEEDBACK_LOOKED_AT = 2000
_THUMBNAIL = 240
_Text = Annotated[str | None, Field(max_length=MAX_CORRECTION)]


class _Edit(Body):
    question: _Text = None
    answer: _Text = None
    response: _Text = None
    lesson: _Text = None
    pinned: bool | None = None
    status: Literal["active", "deleted"] | None = None


class _Arm(Body):
    arm: str


def page_routes(service: Service) -> APIRouter:
    routes = APIRouter()
    for route, (name, kind) in _FILES.items():
        routes.get(route)(_file((_STATIC / name).read_bytes(), kind))
    _add_lessons(routes, service)
    _add_queue(routes, service)
    _add_measuring(routes, service)
    return routes


def _file(content: bytes, kind: str) -> Callable[[], Response]:
    return lambda: Response(content, media_type=kind)


def _add_lessons(routes: APIRouter, service: Service) -> None:
    def memory() -> Memory:
        if service.memory is None:
            raise Refusal(404, "This run has no memory.")
        return service.memory

    @routes.get("/page/lessons")
    def lessons(
        words: Annotated[str, Query(max_length=1000)] = "",
        by_meaning: bool = False,
        show: str = "active",
        start: Annotated[int, Query(ge=0)] = 0,
    ) -> Response:
        if by_meaning and words.strip():
            hits = service.prompting.submit(memory().search, words, 2 * _PER_PAGE).result()
            found = [hit.lesson for hit in hits]
        else:
            with memory().indexed() as index:
                found = index.lessons[::-1]
        found = list(filter(_FILTERS.get(show, _FILTERS["active"]), found))
        for word in () if by_meaning else words.lower().split():
            found = [
                one
                for one in found
                if word in f"{one.id} {one.question} {one.answer} {one.response} {one.lesson}".lower()
            ]
        return Json(
            {
                "total": len(found),
                "per_page": _PER_PAGE,
                "lessons": list(map(_shown, found[start : start + _PER_PAGE])),
            }
        )

    @routes.get("/page/lessons/{id}")
    def lesson(id: str) -> Response:
        entry = memory().get(id)
        uses = {
            name: [one.question for one in entry.history if one.kind == "credited" and one.effect == effect]
            for name, effect in (("fixed", 1), ("broke", -1))
        }
        images = [data_url(path, _THUMBNAIL) for path in entry.lesson.images]
        return Json(
            _shown(entry.lesson)
            | {name: own[-_MOST_LISTED:] for name, own in uses.items()}
            | {"images": images}
        )

    @routes.post("/page/lessons/{id}")
    async def edit(id: str, request: Request) -> Response:
        changes = parse(_Edit, await request.body()).model_dump(exclude_none=True)
        if not changes.get("question", "unchanged").strip():
            raise Refusal(400, "A lesson is found by its question, so that cannot be empty.")

        def apply() -> Lesson:
            if status := changes.pop("status", None):
                (memory().restore if status == "active" else memory().delete)(id)
            return memory().edit(id, **changes)

        # A new question is embedded, which is that thread's work.
        return Json(_shown(await asyncio.wrap_future(service.prompting.submit(apply))))


def _add_queue(routes: APIRouter, service: Service) -> None:
    run = service.folder.files

    @functools.cache
    def wanted() -> dict[str, Unsolved]:
        return {f"problem-{one.example.id}": one for one in worth_correcting(run, 4 * _MOST_LISTED)}

    @routes.get("/page/queue")
    def queue() -> Response:
        recent = itertools.islice(run.feedback.latest_first(), _FEEDBACK_LOOKED_AT)
        wrong = (one for one in recent if one.correct is False and not one.lesson_id)
        still_open = ((id, one) for id, one in wanted().items() if run.feedback.get(id) is None)
        task = next(iter(service.prompters.values())).prompt_builder.task
        return Json(
            {
                "wrong": [
                    {"id": one.id, "question": task.ask(one.example), "response": one.response}
                    for one in itertools.islice(wrong, _MOST_LISTED)
                ],
                "wanted": [
                    {
                        "id": id,
                        "question": task.ask(one.example),
                        "response": one.attempt.response,
                        "feedback": one.feedback,
                    }
                    for id, one in itertools.islice(still_open, _MOST_LISTED)
                ],
            }
        )

    @routes.post("/page/problems")
    async def correct(request: Request) -> Response:
        verdict = parse(Verdict, await request.body())
        if (problem := (await run_in_threadpool(wanted)).get(verdict.id)) is None:
            raise Refusal(404, "The run has no such unsolved problem.", param="id")
        return await take_feedback(
            service, unjudged(verdict.id, "", problem.example, problem.attempt.response), verdict
        )


def _add_measuring(routes: APIRouter, service: Service) -> None:
    measurement = Measurement(service)
    is_run = service.folder.manifest.kind == "run"
    measurable = [arm for arm in service.prompters if is_run and ARMS[arm].with_memory]

    @routes.get("/page/state")
    async def state() -> Response:
        return Json(
            {
                "name": service.folder.path.name,
                "arms": {arm: ARMS[arm].description for arm in service.prompters},
                "with_memory": [arm for arm in service.prompters if ARMS[arm].with_memory],
                "measurable": measurable,
                "sees": any(one.chat.vision for one in service.prompters.values()),
            }
        )

    @routes.get("/page/measurement")
    async def progress() -> Response:
        fields = {name: getattr(measurement, name) for name in ("running", "arm", "done", "total", "error")}
        return Json(fields | {"result": _changes(measurement.result) if measurement.result else None})

    @routes.post("/page/measurement")
    async def measure(request: Request) -> Response:
        if (arm := parse(_Arm, await request.body()).arm) not in measurable:
            raise Refusal(400, "Only a run's arms with the memory can be measured again.", param="arm")
        measurement.start(arm)
        return await progress()


_FILTERS = {
    "active": lambda lesson: lesson.status == "active",
    "retired": lambda lesson: lesson.status != "active",
    "yours": lambda lesson: lesson.status == "active" and not lesson.run,
    "harmful": lambda lesson: lesson.status == "active" and lesson.harmful > lesson.helpful,
    "all": lambda lesson: True,
}


def _shown(lesson: Lesson) -> dict[str, Any]:
    return {name: value for name, value in asdict(lesson).items() if name not in ("images", "sources")}


def _changes(result: Remeasured) -> dict[str, Any]:
    changes = [
        {
            "kind": one.kind,
            "question": one.example.question,
            "before": one.before.response,
            "after": one.after.response,
            "lessons": one.after.lesson_ids,
        }
        for one in result.changes[: 4 * _MOST_LISTED]
    ]
    return {"before": result.before, "after": result.after, **asdict(result.comparison), "changes": changes}
