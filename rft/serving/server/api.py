"""The routes under /v1: OpenAI's two, and feedback."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from rft.core import generation
from rft.core.arms import ARMS
from rft.core.errors import InputError, ServerError
from rft.core.generation import Completion, Listener
from rft.runs.store.feedback import Feedback, unjudged
from rft.serving.prompting import Prompt
from rft.serving.server.chat_request import ChatRequest, too_long
from rft.serving.server.feedback import Verdict
from rft.serving.server.guard import CHAT_ROUTE
from rft.serving.server.service import Service
from rft.serving.server.wire import Json, Refusal, parse


def api_routes(service: Service) -> APIRouter:
    routes, started = APIRouter(), int(time.time())

    def card(arm: str) -> dict[str, Any]:
        if arm not in service.prompters:
            message = f"There is no model {arm[:100]!r}. The models are {', '.join(service.prompters)}."
            raise Refusal(404, message, code="model_not_found", param="model")
        return {"id": arm, "object": "model", "created": started, "owned_by": "rft"}

    @routes.get("/v1/models")
    async def models() -> Response:
        return Json({"object": "list", "data": list(map(card, service.prompters))})

    @routes.get("/v1/models/{arm}")
    async def model(arm: str) -> Response:
        return Json(card(arm))

    @routes.post(CHAT_ROUTE)
    async def complete(request: Request) -> Response:
        chat = parse(ChatRequest, await request.body())
        card(chat.model)
        chat.check()
        return _Reply(_Exchange(service, chat))

    @routes.post("/v1/feedback")
    async def feedback(request: Request) -> Response:
        verdict = parse(Verdict, await request.body())
        answer = await run_in_threadpool(service.folder.files.feedback.get, verdict.id)
        if not (answer := answer or service.log.get(verdict.id)):
            message = "There is no answer with this id. Give the id of a recent, finished completion."
            raise Refusal(404, message, code="completion_not_found", param="id")
        return await take_feedback(service, answer, verdict)

    return routes


async def take_feedback(service: Service, answer: Feedback, verdict: Verdict) -> Response:
    receipt = await asyncio.wrap_future(service.desk.submit(answer, verdict))
    if isinstance(receipt, InputError):
        raise Refusal(400, str(receipt), param="answer")
    saved, lesson = receipt.feedback, receipt.lesson
    in_force = lesson is not None and lesson.status == "active"
    return Json(
        {
            "id": saved.id,
            "object": "feedback",
            "correct": saved.correct,
            "changed": receipt.changed,
            "lesson": {"id": lesson.id, "status": lesson.status} if lesson else None,
            "applies_to": [arm for arm in service.prompters if in_force and ARMS[arm].with_memory],
        }
    )


@dataclass
class _Exchange:
    service: Service
    chat: ChatRequest
    id: str = field(default_factory=lambda: f"chatcmpl-{secrets.token_hex(12)}")
    created: int = field(default_factory=lambda: int(time.time()))

    async def parts(self) -> AsyncGenerator[str | tuple[Prompt, Completion], None]:
        """The pieces of a streamed text, and then the whole, which is in the log by then."""
        service, chat, loop = self.service, self.chat, asyncio.get_running_loop()
        example, prompt = await loop.run_in_executor(service.prompting, service.prompt, chat)
        if completion := prompt.settled:
            if not prompt.may_call:
                yield completion.text
        else:
            pieces: asyncio.Queue[str | None] = asyncio.Queue()

            def write(piece: str) -> None:
                loop.call_soon_threadsafe(pieces.put_nowait, piece)

            listener = Listener(write if chat.stream and not prompt.may_call else None)
            done = asyncio.wrap_future(service.engine.submit(chat.model, self._request(prompt), listener))
            done.add_done_callback(lambda _: pieces.put_nowait(None))
            try:
                while (piece := await pieces.get()) is not None:
                    yield piece
                completion = done.result()
            except InputError as error:
                # The question was sound, so this is about the model or its server.
                raise ServerError(str(error)) from None
            finally:
                listener.gone = True
                done.cancel()
        if completion.finish == "overflow":
            raise too_long("The prompt, with its instruction and lessons, is too long for the model.")
        service.log.put(unjudged(self.id, chat.model, example, completion.text))
        yield prompt, completion

    def whole(self, prompt: Prompt, completion: Completion) -> dict[str, Any]:
        said, finish = _said(prompt, completion)
        message = {"role": "assistant", "refusal": None} | said
        choice = {"index": 0, "message": message, "finish_reason": finish, "logprobs": None}
        return self._reply("chat.completion", [choice], usage=_usage(completion), **_sources(prompt))

    def chunk(self, delta: dict[str, Any], finish: str | None = None, **fields: Any) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "finish_reason": finish, "logprobs": None}
        return self._reply("chat.completion.chunk", [choice], **fields)

    def last_chunks(self, prompt: Prompt, completion: Completion) -> list[dict[str, Any]]:
        usage = self._reply("chat.completion.chunk", [], usage=_usage(completion))
        said, finish = _said(prompt, completion)
        for index, call in enumerate(said.get("tool_calls", ())):
            call["index"] = index
        # Only the whole response shows what is a call, so it has been held back.
        last = [*[self.chunk(said)] * prompt.may_call, self.chunk({}, finish, **_sources(prompt))]
        return [*last, usage] if self.chat.stream_options.include_usage else last

    def _reply(self, kind: str, choices: list[dict[str, Any]], **fields: Any) -> dict[str, Any]:
        head = {"id": self.id, "object": kind, "created": self.created, "model": self.chat.model}
        return head | {"choices": choices, **fields}

    def _request(self, prompt: Prompt) -> generation.Request:
        chat, recipe = self.chat, self.service.folder.recipe
        limit = chat.max_completion_tokens or chat.max_tokens or recipe.max_tokens
        request = recipe.decoding.request(prompt.messages, limit, prompt.constraint)
        if chat.temperature is None:
            seed = request.seed if chat.seed is None else chat.seed
            return replace(request, top_p=chat.top_p or request.top_p, seed=seed)
        seed = secrets.randbelow(2**31) if chat.seed is None and chat.temperature else chat.seed or 0
        return replace(request, temperature=chat.temperature, top_p=chat.top_p or 1, seed=seed)


class _Reply(Response):
    """Works only while the client listens. A stream begins at its first piece, so a refusal has a status."""

    def __init__(self, exchange: _Exchange) -> None:
        super().__init__()
        self._exchange = exchange
        self._begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The body has been read, so the next message can only be the disconnection.
        tasks = work, _ = (
            asyncio.ensure_future(self._answer(scope, receive, send)),
            asyncio.ensure_future(receive()),
        )
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                work.result()
        finally:
            for task in tasks:
                task.cancel()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = self._exchange
        try:
            async with aclosing(exchange.parts()) as parts:
                async for part in parts:
                    if isinstance(part, tuple):
                        ending = part
                    elif exchange.chat.stream:
                        await self._event(send, exchange.chunk({"content": part}))
        except Exception as error:
            if not self._begun:
                raise
            await self._event(send, Refusal.of(error).body)
            await send({"type": "http.response.body"})
            return
        if not exchange.chat.stream:
            await Json(exchange.whole(*ending))(scope, receive, send)
            return
        for chunk in exchange.last_chunks(*ending):
            await self._event(send, chunk)
        await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})

    async def _event(self, send: Send, event: dict[str, Any]) -> None:
        if not self._begun:
            self._begun = True
            headers = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await self._event(send, self._exchange.chunk({"role": "assistant", "content": ""}))
        body = f"data: {json.dumps(event)}\n\n".encode()
        await send({"type": "http.response.body", "body": body, "more_body": True})


def _said(prompt: Prompt, completion: Completion) -> tuple[dict[str, Any], str]:
    words, calls = prompt.reply(completion.text)
    if not calls:
        return {"content": completion.text}, completion.finish
    return {
        "content": words or None,
        "tool_calls": calls,
    }, "tool_calls" if completion.finish == "stop" else "length"


def _usage(completion: Completion) -> dict[str, int]:
    read, written = completion.prompt_tokens, completion.tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _sources(prompt: Prompt) -> dict[str, Any]:
    lessons = [
        {
            "id": case.lesson_id,
            "question": case.question,
            "response": case.response,
            "lesson": case.lesson,
            "similarity": case.similarity,
        }
        for case in prompt.cases
    ]
    return {"lessons": lessons, "corrected": bool(prompt.settled), "dropped_turns": prompt.dropped_turns}
