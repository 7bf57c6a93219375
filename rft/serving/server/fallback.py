"""A stronger model at another address, which answers what the run's own has declined."""

import asyncio
import logging
from dataclasses import replace

from rft.core.arms import MEMORY
from rft.core.config.model import ServerSettings
from rft.core.errors import InputError, ServerError
from rft.core.generation import Completion, Listener, Request
from rft.core.types import Message
from rft.models.generation.remote.endpoint import Endpoint
from rft.models.generation.thinking import HOSTED_THINKING_TOKENS
from rft.runs.planning.limits import TokenLimits
from rft.serving.opening import ModelFolder
from rft.serving.prompting import Prompter, Question
from rft.serving.server.engine import Engine
from rft.tasks.presentation import Presentation
from rft.tasks.protocol import Inspectable
from rft.tasks.reading.code_blocks import fenced
from rft.tasks.reading.extraction import unwrap, without_thinking

_CASES = Presentation(k=8)
_NO_ANSWER = "UNANSWERABLE"


class Fallback:
    def __init__(self, name: str, settings: ServerSettings, folder: ModelFolder, limits: TokenLimits) -> None:
        """`settings.timeout` is for a whole answer, with its retries."""
        self.name, self._seconds, self._folder = name, settings.timeout, folder
        self._engine = Engine({name: Endpoint(name, settings, "fallback")})
        self.close = self._engine.close
        has_cases = folder.files.memory.exists() and len(folder.memory)
        self._retriever = folder.prompter(MEMORY.name, limits).retriever if has_cases else None

    def request(self, prompter: Prompter, question: Question) -> Request:
        """Whatever the arm, with the memory's cases and lessons, since it knows none of their words."""
        builder, recipe = prompter.prompt_builder, self._folder.recipe
        retriever = self._retriever and replace(self._retriever, task=builder.task)
        (prompt,) = replace(prompter, retriever=retriever, shown=_CASES).prompts([question])
        lessons = self._folder.objector.glossary.within(question.example.question)
        note, (opening, *rest) = builder.prompts.render("fallback", lessons=lessons), prompt.messages
        if opening["role"] != "system":
            opening, rest = Message(role="system", content=""), prompt.messages
        messages: list[Message] = [{**opening, "content": f"{opening['content']}\n\n{note}".strip()}, *rest]
        room = recipe.max_tokens + HOSTED_THINKING_TOKENS
        return Request(messages=messages, max_tokens=room, constraint=prompt.constraint)

    async def answer(self, request: Request) -> Completion | None:
        """None if it gives no whole one, for whatever reason."""
        listener = Listener()
        try:
            waiting = asyncio.wrap_future(self._engine.submit(self.name, request, listener))
            completion = await asyncio.wait_for(waiting, self._seconds)
        except (InputError, ServerError, TimeoutError) as error:
            reason = str(error) or f"It took over {self._seconds:g} seconds."
            logging.getLogger("uvicorn.error").error("The fallback gave no answer. %s", reason)
            return None
        finally:
            listener.gone = True
        text = self._as_asked(completion.text)
        has_answer = completion.finish == "stop" and text and unwrap(text).upper() != _NO_ANSWER
        return replace(completion, text=text) if has_answer else None

    def _as_asked(self, text: str) -> str:
        """Clients expect the run's form, and hosted models put code in a block unasked."""
        recipe, text = self._folder.recipe, without_thinking(text).strip()
        is_bare = isinstance(self._folder.checker.asking, Inspectable) and not recipe.reasoning
        blocks = fenced(text) if is_bare and "code block" not in recipe.instruction else []
        return blocks[0] if len(blocks) == 1 else text
