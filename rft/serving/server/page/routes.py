"""The page at `/`, and the routes under `/page` that it calls. They are the page's own, and may change."""

import functools
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from rft.core.arms import ARMS
from rft.core.disk.images import data_url
from rft.core.tools.calls import for_people
from rft.core.types import Message
from rft.runs.results.changes import Remeasured
from rft.runs.results.review import Unsolved, worth_correcting
from rft.runs.store.corrected import Correction, from_fallback
from rft.runs.store.feedback import Feedback, unjudged
from rft.serving.server.api.chat import ChatDialect
from rft.serving.server.chat_request import ChatRequest
from rft.serving.server.desk import FeedbackRequest
from rft.serving.server.exchange import Ending, Exchange, Reply
from rft.serving.server.page.lessons import THUMBNAIL, lesson_routes
from rft.serving.server.page.measuring import Measurement
from rft.serving.server.service import Service
from rft.serving.server.wire import Body, Json, parse
from rft.tasks.presentation import in_full

_STATIC = Path(__file__).with_name("static")
_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_PER_PAGE = 100
_MOST_UNSOLVED = 200
_MOST_CHANGES = 200


class _Judgement(FeedbackRequest):
    dismiss: bool | None = None
    for_everyone: bool = False


class _Arm(Body):
    arm: str


class _ForTheKeeper(ChatDialect):
    """With all that the model was sent, whoever's words they are."""

    def whole(self, ending: Ending) -> dict[str, Any]:
        exchange, prompt = self.exchange, ending.prompt
        shown = exchange.service.prompters[exchange.chat.model].shown
        lessons = [
            asdict(case)
            | {"id": case.lesson_id, "lesson": "" if prompt.settled else shown.advice(case)}
            | {"has_advice": bool(case.lesson), "images": ()}
            for case in prompt.cases
        ]
        return ending.sources | {
            "id": exchange.id,
            "refusal": ending.refusal,
            "is_cut_off": ending.is_cut_off,
            "lessons": lessons,
            "sent": list(map(_turn, prompt.messages)),
        }


def page_routes(service: Service) -> APIRouter:
    routes, measurement = APIRouter(), Measurement(service)
    for route, (name, kind) in _FILES.items():
        routes.get(route)(_file((_STATIC / name).read_bytes(), kind))
    routes.include_router(lesson_routes(service))
    _add_answers(routes, service)
    _add_measuring(routes, measurement)

    @routes.get("/page/state")
    async def state() -> Response:
        shown = service.folder.recipe.presentation
        return Json(
            {
                "name": service.folder.path.name,
                "arms": {arm: ARMS[arm].description for arm in service.prompters},
                "with_memory": service.with_memory,
                "sends_advice": bool(shown and shown.written),
                "not_measurable": measurement.obstacle,
                "sees": any(one.chat.vision for one in service.prompters.values()),
            }
        )

    return routes


def _file(content: bytes, kind: str) -> Callable[[], Response]:
    return lambda: Response(content, media_type=kind)


def _add_answers(routes: APIRouter, service: Service) -> None:
    corrections, task = service.folder.corrections, next(iter(service.prompters.values())).prompt_builder.task

    @functools.cache
    def unsolved() -> dict[str, Unsolved]:
        return {
            f"problem-{one.example.id}": one for one in worth_correcting(service.folder.files, _MOST_UNSOLVED)
        }

    def answer(id: str) -> Feedback:
        if id.startswith("problem-") and (problem := unsolved().get(id)):
            return unjudged(id, "", problem.example, problem.attempt.response)
        return service.answer(id)

    def card(correction: Correction) -> dict[str, Any]:
        feedback, lesson = correction.feedback, correction.lesson
        return {
            **{name: getattr(feedback, name) for name in ("id", "correct", "answer", "lesson", "dismissed")},
            "turns": [_turn(turn) for turn in feedback.context if turn["content"] or turn.get("images")],
            "question": for_people(task.ask(feedback.example)),
            "images": [data_url(path, THUMBNAIL) for path in feedback.images],
            "response": for_people(feedback.response),
            "answered_by": feedback.answered_by,
            "attempt": for_people(feedback.attempt),
            "is_private": bool(feedback.caller),
            "state": correction.state,
            "holds_for": lesson.question
            if lesson and lesson.question != in_full(task, feedback.example)
            else "",
        }

    @routes.post("/page/ask")
    async def ask(request: Request) -> Response:
        exchange = Exchange(service, parse(ChatRequest, await request.body()))
        return Reply(exchange, _ForTheKeeper(exchange))

    @routes.get("/page/answers/{id}")
    def look(id: str) -> Response:
        return Json(card(corrections.of(answer(id))))

    @routes.post("/page/answers")
    async def judge(request: Request) -> Response:
        given = parse(_Judgement, await request.body())
        verdict = replace(given.verdict, insists=True)
        receipt = await service.desk.take(await run_in_threadpool(answer, given.id), verdict)
        return Json(await run_in_threadpool(card, receipt.correction))

    @routes.get("/page/queue")
    def queue(pages: Annotated[int, Query(ge=1)] = 1) -> Response:
        known = {one.feedback.id: one for one in reversed(corrections.all())}
        wrong = [one for id, one in known.items() if one.is_wanted and not id.startswith("problem-")]
        problems = (known.get(id) or Correction(answer(id), None) for id in unsolved())
        wanted = [one for one in problems if not one.feedback.dismissed and one.state in (None, "withdrawn")]
        borrowed = from_fallback(list(known.values())[::-1])[::-1]
        return Json(
            {
                "fallback": list(map(card, borrowed[: pages * _PER_PAGE])),
                "wrong": list(map(card, wrong[: pages * _PER_PAGE])),
                "wanted": [
                    card(one) | {"feedback": unsolved()[one.feedback.id].feedback}
                    for one in wanted[: pages * _PER_PAGE]
                ],
                "totals": {"wrong": len(wrong), "wanted": len(wanted), "fallback": len(borrowed)},
            }
        )


def _add_measuring(routes: APIRouter, measurement: Measurement) -> None:
    @routes.get("/page/measurement")
    def progress() -> Response:
        fields = {name: getattr(measurement, name) for name in ("running", "arm", "done", "total", "error")}
        return Json(fields | {"results": list(map(_changes, measurement.results()))})

    @routes.post("/page/measurement")
    async def measure(request: Request) -> Response:
        measurement.start(parse(_Arm, await request.body()).arm)
        return Json({})


def _turn(turn: Message) -> dict[str, Any]:
    images = [data_url(path, THUMBNAIL) for path in turn.get("images", ())]
    return {"role": turn["role"], "content": turn["content"], "images": images}


def _changes(result: Remeasured) -> dict[str, Any]:
    changes = [
        {
            "kind": one.kind,
            "question": one.example.question,
            "before": one.before.response,
            "after": one.after.response,
            "lessons": one.after.lesson_ids,
        }
        for one in result.changes[:_MOST_CHANGES]
    ]
    counts = {name: getattr(result, name) for name in ("arm", "total", "before", "after")}
    return counts | asdict(result.comparison) | {"changes": changes}
