"""OpenAI's routes, and feedback."""

import time
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from rft.core.tools.calls import steps_of, tools_of
from rft.core.types import Message, user_turn
from rft.runs.store.feedback import Feedback
from rft.serving.server.api.chat import ChatDialect
from rft.serving.server.api.responses import ResponsesDialect, ResponsesRequest
from rft.serving.server.chat_request import ChatRequest
from rft.serving.server.desk import FeedbackRequest
from rft.serving.server.exchange import Exchange, Reply
from rft.serving.server.service import Service
from rft.serving.server.wire import Json, parse

_RESPONSE = "resp_"


def api_routes(service: Service) -> APIRouter:
    routes, started = APIRouter(), int(time.time())

    def card(arm: str) -> dict[str, Any]:
        service.check_arm(arm)
        return {"id": arm, "object": "model", "created": started, "owned_by": "rft"}

    @routes.get("/v1/models")
    async def models() -> Response:
        return Json({"object": "list", "data": list(map(card, service.prompters))})

    @routes.get("/v1/models/{arm}")
    async def model(arm: str) -> Response:
        return Json(card(arm))

    @routes.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        exchange = Exchange(service, parse(ChatRequest, await request.body()))
        return Reply(exchange, ChatDialect(exchange))

    @routes.post("/v1/responses")
    async def respond(request: Request) -> Response:
        asked, earlier = parse(ResponsesRequest, await request.body()), []
        if id := asked.previous_response_id:
            # Other ids, such as an unsolved problem's, can be worked out by someone who was never given them.
            id = id if id.startswith(_RESPONSE) else ""
            earlier = _conversation(await run_in_threadpool(service.answer, id, "previous_response_id"))
        exchange = Exchange(service, asked.as_chat(), _RESPONSE, earlier)
        return Reply(exchange, ResponsesDialect(exchange, asked))

    @routes.post("/v1/feedback")
    async def feedback(request: Request) -> Response:
        given = parse(FeedbackRequest, await request.body())
        receipt = await service.desk.take(await run_in_threadpool(service.answer, given.id), given.verdict)
        saved, lesson = receipt.correction, receipt.correction.lesson
        return Json(
            {
                "id": given.id,
                "object": "feedback",
                "correct": saved.feedback.correct,
                "changed": receipt.changed,
                "state": saved.state,
                "lesson": {"id": lesson.id, "status": lesson.status} if lesson else None,
                "applies_to": service.with_memory if saved.state == "in force" else [],
            }
        )

    return routes


def _conversation(answer: Feedback) -> list[Message]:
    """Without its tools, which each request names anew."""
    question = answer.question, answer.images
    return [
        *(turn for turn in answer.context if "tools" not in turn),
        *(steps_of(*question) if tools_of(answer.context) else [user_turn(*question)]),
        Message(role="assistant", content=answer.response),
    ]
