"""One question and its answer, from the prompt to the log, and the sending of it in any dialect."""

import asyncio
import itertools
import logging
import secrets
import time
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from fastapi import Response
from starlette.types import Receive, Scope, Send

from rft.core.errors import InputError, ServerError
from rft.core.generation import Completion, Listener, Request
from rft.core.tools.call_logs import as_reply, in_order_of_calls
from rft.core.tools.calls import for_people, on_the_wire
from rft.core.types import Case, Message
from rft.models.generation.remote.connection import RefusalError
from rft.runs.store.evidence import Familiarity
from rft.runs.store.feedback import unjudged
from rft.serving.assessing import Assessment
from rft.serving.prompting import Prompt, Prompter, Question
from rft.serving.server.chat_request import ChatRequest, too_long
from rft.serving.server.demands import Demand, Stopper
from rft.serving.server.service import Service
from rft.serving.server.wire import Json, Refusal
from rft.tasks.inspection import UNCHECKED, inspect_response
from rft.tasks.protocol import HasTools

# The run's limit may be just enough for a bare label.
_ROOM_FOR_JSON = 512
_MOST_ROWS, _MOST_ROW_CHARACTERS = 1000, 1_000_000


@dataclass(frozen=True, kw_only=True)
class _Asked:
    prompter: Prompter
    question: Question
    demand: Demand
    prompt: Prompt
    public: list[Case]
    """The prompt's cases, but for those in other callers' words."""
    familiarity: Familiarity | None


@dataclass(frozen=True, kw_only=True)
class Ending:
    words: str
    calls: list[dict[str, Any]]
    is_cut_off: bool
    prompt_tokens: int
    tokens: int
    prompt: Prompt
    refusal: str | None
    """Why the answer is declined."""
    sources: dict[str, Any]
    """rft's own fields of a reply."""


@dataclass
class Exchange:
    service: Service
    chat: ChatRequest
    prefix: str = "chatcmpl-"
    earlier: Sequence[Message] = ()
    """The turns before the request's own."""
    token: str = field(default_factory=lambda: secrets.token_hex(12))
    created: int = field(default_factory=lambda: int(time.time()))

    def __post_init__(self) -> None:
        self.service.check_arm(self.chat.model)
        self.chat.check(self.earlier)

    @property
    def id(self) -> str:
        return self.prefix + self.token

    async def parts(self) -> AsyncGenerator[str | Ending, None]:
        """The pieces of the words, and then the whole, which is in the log by then."""
        service, chat, loop = self.service, self.chat, asyncio.get_running_loop()
        asked = await loop.run_in_executor(service.prompting, self._ask)
        demand, prompt, stopper, heard = asked.demand, asked.prompt, Stopper(chat.stop), 0
        assessor = service.assessors[chat.model]
        if completion := prompt.settled:
            assessment = await asyncio.to_thread(assessor.corrected, prompt.example, completion.text)
        else:
            pieces: asyncio.Queue[str | None] = asyncio.Queue()

            def write(piece: str) -> None:
                loop.call_soon_threadsafe(pieces.put_nowait, piece)

            # Only the whole response shows what is a call, whether it has its form, and whether it stands.
            is_held = demand.tools or demand.has_form or assessor.holds_back
            listener = Listener(write if (chat.stream or chat.stop) and not is_held else None)
            request = self._request(asked)
            done = asyncio.wrap_future(service.engine.submit(chat.model, request, listener))
            done.add_done_callback(lambda _: pieces.put_nowait(None))
            try:
                while (piece := await pieces.get()) is not None:
                    heard += len(piece)
                    if passed := stopper.feed(piece):
                        yield passed
                    listener.gone = stopper.has_stopped
                completion, assessment = await self._checked(asked, request, done.result())
            except (InputError, ServerError) as error:
                raise _failure(error, asked) from None
            finally:
                listener.gone = True
                done.cancel()
        attempt, borrowed = completion.text, assessment.declined and await self._fall_back(asked)
        if borrowed:
            completion, assessment = borrowed
        if completion.finish == "overflow":
            raise too_long("The prompt, with its instruction and lessons, is too long for the model.")
        text = demand.read(completion.text)
        if completion.finish == "stop" and not await loop.run_in_executor(None, demand.is_met_by, text):
            raise Refusal(502, "The model's answer does not keep to response_format or tool_choice.")
        words, calls = ("", []) if assessment.declined else demand.parts(text)
        if passed := stopper.feed(words[heard:], last=True):
            yield passed
        if stopper.has_stopped and not completion.prompt_tokens and not prompt.settled:
            completion = await loop.run_in_executor(service.prompting, self._counted, prompt, stopper.passed)
        said = text if calls or assessment.declined else stopper.passed
        record = unjudged(self.id, chat.model, asked.question.whole, said, chat.caller)
        if borrowed and service.fallback:
            record = replace(record, answered_by=service.fallback.name, attempt=attempt)
        if record.answered_by and not demand.has_form:
            await asyncio.to_thread(service.keep_for_training, record)
        service.log.put(record)
        answered_by = None if assessment.declined else record.answered_by or chat.model
        yield Ending(
            words=stopper.passed,
            calls=[on_the_wire(call, f"call_{secrets.token_hex(12)}") for call in calls],
            is_cut_off=completion.finish == "length" and not stopper.has_stopped,
            prompt_tokens=completion.prompt_tokens,
            tokens=completion.tokens,
            prompt=prompt,
            refusal=assessment.reason if assessment.declined else None,
            sources=self._sources(asked) | self._assessed(assessment) | {"answered_by": answered_by},
        )

    async def _checked(
        self, asked: _Asked, request: Request, completion: Completion
    ) -> tuple[Completion, Assessment]:
        """The answer that stands, by the steps of `Answerer.answer_all`."""
        assessor, prompt = self.service.assessors[self.chat.model], asked.prompt
        if request.messages != prompt.messages:
            # The client has demanded a form of its own, which the task cannot read and validation never saw.
            return completion, assessor.decide(UNCHECKED, None)
        answerer, listener = assessor.answerer, Listener()
        draft = await asyncio.to_thread(answerer.draft, prompt.example, request, self._stopped(completion))
        waiting = [
            self.service.engine.submit(self.chat.model, one, listener) for one in answerer.second_go(draft)
        ]
        try:
            others = await asyncio.gather(*map(asyncio.wrap_future, waiting))
        finally:
            listener.gone = True
        draft = await asyncio.to_thread(answerer.best, draft, list(map(self._stopped, others)))
        return draft.completion, await asyncio.to_thread(assessor.assess, draft, asked.familiarity)

    async def _fall_back(self, asked: _Asked) -> tuple[Completion, Assessment] | None:
        """The fallback's answer, if there is one and the check has nothing against it."""
        service, loop = self.service, asyncio.get_running_loop()
        if (fallback := service.fallback) is None:
            return None
        plain = await loop.run_in_executor(
            service.prompting, fallback.request, asked.prompter, asked.question
        )
        request = asked.demand.imposed_on(plain, hosted=True)
        if (completion := await fallback.answer(request)) is None:
            return None
        completion, task = self._stopped(completion), service.assessors[self.chat.model].answerer.task
        check, text = UNCHECKED, completion.text
        if request is plain:
            check = await asyncio.to_thread(
                inspect_response, task, asked.prompt.example, text, plain.constraint
            )
        has_form = await asyncio.to_thread(asked.demand.is_met_by, asked.demand.read(text))
        if not has_form or check.verdict in ("failed", "doubtful"):
            logging.getLogger("uvicorn.error").warning("The fallback's answer did not pass its check.")
            return None
        # Validation says nothing of this model.
        return completion, Assessment(check, confidence=None, declined=False)

    def _stopped(self, completion: Completion) -> Completion:
        """What is checked must be what is sent, and so ends at the client's stop."""
        stopper = Stopper(self.chat.stop if self.service.assessors[self.chat.model].holds_back else ())
        text = stopper.feed(completion.text, last=True)
        return replace(completion, text=text, finish="stop") if stopper.has_stopped else completion

    def _assessed(self, assessment: Assessment) -> dict[str, Any]:
        check = assessment.check
        fields = {
            "confidence": assessment.confidence,
            "declined": assessment.declined,
            "check": check.verdict,
        }
        if not self.service.sends_rows:  # feedback may quote stored values too
            return fields
        if assessment.declined or check.rows is None:
            return fields | {"feedback": check.feedback, "columns": [], "rows": None, "row_count": None}
        sizes = itertools.accumulate(len(repr(row)) for row in check.rows[:_MOST_ROWS])
        rows = check.rows[: sum(size <= _MOST_ROW_CHARACTERS for size in sizes)]
        return fields | {
            "feedback": check.feedback,
            "columns": check.columns,
            "rows": rows,
            "row_count": len(check.rows),
        }

    def _ask(self) -> _Asked:
        service, chat = self.service, self.chat
        prompter = service.prompters[chat.model]
        if prompter.chat.vision is None and any(turn.urls for turn in chat.messages):
            raise InputError("This is a text model, which reads no images. Leave them out.")
        # Before the search, since embedding a long text keeps every other request waiting.
        tokens, room = prompter.chat.count_tokens(chat.messages[-1].text), prompter.chat.context_length
        if tokens >= room:
            raise too_long(f"The last message has {tokens:,} tokens, and the model takes {room:,}.")
        history, tools = chat.turns(service.log.keep_image, self.earlier), chat.tools
        if chat.tool_choice == "none" or not isinstance(prompter.prompt_builder.task, HasTools):
            prompter, history, tools = prompter.without_tools(), _in_words(history), []
        last = history.pop() if history[-1]["role"] == "user" else {}
        fields = {"question": last.get("content", ""), "images": last.get("images"), "options": chat.options}
        question = replace(
            prompter.question(fields | {"history": history, "tools": tools}), caller=chat.caller
        )
        demand = Demand.of(chat, prompter.prompt_builder.tools(question.example))
        # One look at the disk for new lessons, and not one for each step.
        with prompter.retriever.memory.indexed() if prompter.retriever else nullcontext():
            prompt = prompter.correction(question)
            if prompt is None or not demand.is_met_by(prompt.cases[0].response):
                (prompt,) = prompter.prompts([question])
            public = service.folder.corrections.without_callers_words(prompt.cases)
            (familiarity,) = service.assessors[chat.model].familiarity([prompt.example])
        return _Asked(
            prompter=prompter,
            question=question,
            demand=demand,
            prompt=prompt,
            public=public,
            familiarity=familiarity,
        )

    def _request(self, asked: _Asked) -> Request:
        chat, recipe, prompt = self.chat, self.service.folder.recipe, asked.prompt
        limit = chat.max_completion_tokens or chat.max_tokens
        limit = limit or recipe.max_tokens + _ROOM_FOR_JSON * asked.demand.has_form
        request = recipe.decoding.request(prompt.messages, limit, prompt.constraint)
        request = asked.demand.imposed_on(request, hosted=bool(self.service.hosted_model))
        temperature = chat.temperature
        # A top_p below 1 asks for sampling, and OpenAI's temperature is 1 by default.
        if temperature is None and not request.temperature and (chat.top_p or 1) < 1:
            temperature = 1
        if temperature is None:
            seed = request.seed if chat.seed is None else chat.seed
            return replace(request, top_p=chat.top_p or request.top_p, seed=seed)
        seed = secrets.randbelow(2**31) if chat.seed is None and temperature else chat.seed or 0
        return replace(request, temperature=temperature, top_p=chat.top_p or 1, seed=seed)

    def _counted(self, prompt: Prompt, text: str) -> Completion:
        """A server that is cut off reports no lengths."""
        chat = self.service.prompters[self.chat.model].chat
        return Completion(text, "stop", (), len(chat.encode_prompt(prompt.messages)), chat.count_tokens(text))

    def _sources(self, asked: _Asked) -> dict[str, Any]:
        prompt, cases = asked.prompt, asked.public
        if prompt.settled:
            cases = [replace(prompt.cases[0], question=asked.question.example.question, lesson="")]
        shown = self.service.prompters[self.chat.model].shown
        lessons = [
            {
                "id": case.lesson_id,
                "question": case.question,
                "response": case.response,
                "lesson": shown.advice(case),
                "similarity": case.similarity,
            }
            for case in cases
        ]
        return {"lessons": lessons, "corrected": bool(prompt.settled), "dropped_turns": prompt.dropped_turns}


class Dialect(Protocol):
    """The words of one API. All but `whole` give the events of a stream, ready to send."""

    def whole(self, ending: Ending) -> dict[str, Any]: ...
    def opening(self) -> Iterable[str]: ...
    def piece(self, text: str) -> Iterable[str]: ...
    def closing(self, ending: Ending) -> Iterable[str]: ...
    def failure(self, refusal: Refusal) -> Iterable[str]: ...


class Reply(Response):
    """Works only while the client listens. A stream begins at its first piece, so a refusal has a status."""

    def __init__(self, exchange: Exchange, dialect: Dialect) -> None:
        super().__init__()
        self._exchange = exchange
        self._dialect = dialect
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
        exchange, dialect = self._exchange, self._dialect
        try:
            async with aclosing(exchange.parts()) as parts:
                async for part in parts:
                    if isinstance(part, Ending):
                        ending = part
                    elif exchange.chat.stream:
                        await self._events(send, dialect.piece(part))
        except Exception as error:
            if not self._begun:
                raise
            await self._events(send, dialect.failure(Refusal.of(error)), last=True)
            return
        if exchange.chat.stream:
            await self._events(send, dialect.closing(ending), last=True)
        else:
            await Json(dialect.whole(ending))(scope, receive, send)

    async def _events(self, send: Send, events: Iterable[str], last: bool = False) -> None:
        if not self._begun:
            self._begun = True
            headers = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await self._events(send, self._dialect.opening())
        await send({"type": "http.response.body", "body": "".join(events).encode(), "more_body": not last})


def _in_words(turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For a prompt without tools, whose template may know neither calls nor their results."""
    plain: list[dict[str, Any]] = []
    follows_result = False
    for turn in in_order_of_calls(turns):
        role, content = turn["role"], turn["content"]
        if role == "assistant":
            try:
                content = for_people(as_reply(turn) if turn.get("tool_calls") else content)
            except (ValueError, TypeError) as error:
                raise InputError(f"A call in the history cannot be read: {error}.") from None
        if role == "tool" and follows_result:
            content = f"{plain.pop()['content']}\n{content}"
        follows_result = role == "tool"
        plain.append(
            {"role": "user" if follows_result else role, "content": content, "images": turn.get("images")}
        )
    return plain


def _failure(error: Exception, asked: _Asked) -> Refusal:
    """The question was sound, so this is about the model or its server."""
    status = 400 if isinstance(error, RefusalError) and error.status in (400, 422) else 502
    if len(asked.public) == len(asked.prompt.cases):
        return Refusal(status, str(error))
    # A server's complaint may quote the prompt, and this one has other callers' words in it.
    logging.getLogger("uvicorn.error").error("%s", error)
    return Refusal(status, "The model gave no answer to this request. The server's output has the details.")
