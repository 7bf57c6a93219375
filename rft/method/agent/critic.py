"""What stands behind the agent: its settings, its model on a back end, and a prompt for each case."""

import os
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import Field, StrictBool

from rft.core.config.fields import number
from rft.core.config.model import BackendSettings, ModelSettings, ServerSettings
from rft.core.config.schema import Config
from rft.core.disk.encoding import read_text
from rft.core.errors import InputError, keys_known_as
from rft.core.generation import Completion, Generator
from rft.core.identity import derive_seed
from rft.core.progress import Progress, quieten_libraries
from rft.core.prompts import Prompts
from rft.core.types import Message, user_turn
from rft.method.mistakes import Mistake, describe, fitted, shorten
from rft.method.reflection import read_paragraph, replies, worked_turns
from rft.models.generation import backends
from rft.models.generation.chat import ChatFormat
from rft.runs.config.checks import check_url

Backend = Literal["auto", "transformers", "vllm"]
BACKENDS = get_args(Backend)

_TEXT_TOKENS = 8192
# Pixtral's largest image, which no other family's defaults exceed.
_IMAGE_TOKENS = 4160
# Where a case's texts must be cut below this, their room is worth more than worked reflections.
_ROOM_FOR_WORKED = 256
_SENTINEL = "rftprobe"
# Shared code names the loop's config keys. The agent has nothing in place of those left empty.
_OWN_NAMES = {
    "model.trust_remote_code=true": "trust_remote_code=True (--trust_remote_code)",
    "reflector.name": "model_name_or_path",
    "reflector.url": "url",
    "reflector.api_key_env": "",
    "backend.gpu_memory_utilization": "gpu_memory_utilization",
    "backend.batch_size": "",
}


@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    model_name_or_path: Annotated[str, Field(min_length=1)]
    temperature: float = number(0.7, ge=0, lt=100)
    max_tokens: int = number(512, ge=1)
    max_image_num: int = number(2, ge=0)
    gpu_memory_utilization: float = number(0.9, gt=0, le=1)
    backend: Backend = "auto"
    url: str | None = None
    trust_remote_code: StrictBool = False
    prompt: str | os.PathLike[str] | None = None
    worked: str | os.PathLike[str] | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.url and self.backend != "auto":
            raise InputError(f"backend={self.backend} runs the model here, and url asks a server. Give one.")


class Critic:
    """Loads no weights until it is first asked for replies."""

    def __init__(self, settings: AgentSettings) -> None:
        quieten_libraries()
        self.settings = settings
        self.progress = Progress()
        self._prompts = _prompts(settings.prompt)
        self._worked = _worked(self._prompts, settings)
        self._chat: ChatFormat | None = None
        self._context = _TEXT_TOKENS + settings.max_image_num * _IMAGE_TOKENS + settings.max_tokens
        with keys_known_as(_OWN_NAMES):
            self.model = self._endpoint() if settings.url else self._local_model()

    def prompt(self, mistake: Mistake) -> list[Message]:
        """Refuses a case that the model cannot be shown."""
        example, chat, count = mistake.example, self._chat, self.model.count_tokens
        if len(example.images) > self.settings.max_image_num:
            raise InputError(
                f"{example.origin} has {len(example.images)} images, and max_image_num is "
                f"{self.settings.max_image_num}. Raise that, or give fewer."
            )
        try:
            pictures = sum(map(chat.count_image_tokens, example.images)) if chat else 0
        except InputError as error:
            raise InputError(f"{example.origin} has an image, but: {error}") from None

        def write(limit: int) -> list[Message]:
            told = describe(example, [one.response for one in mistake.failures], None, limit, count)
            text = self._prompts.render(
                "agent",
                question=told.question,
                task_context=shorten(example.columns["task_context"], limit, count),
                correct_answer=told.answer,
                negative_samples=told.responses,
                image_count=len(example.images),
            )
            worked = self._worked if limit >= _ROOM_FOR_WORKED else []
            return [*worked, user_turn(text, example.images)]

        free = self._context - pictures
        prompt = fitted(write, min(_TEXT_TOKENS, max(free - self.settings.max_tokens, free // 2)), count)
        if chat and (length := len(chat.encode_prompt(prompt))) >= self._context:
            raise InputError(
                f"{example.origin} needs {length:,} tokens even with its texts shortened, and there is room "
                f"for {self._context:,}. Give fewer negative_samples or images."
            )
        return prompt

    def replies(
        self, mistakes: Sequence[Mistake], prompts: Sequence[list[Message]]
    ) -> Iterator[tuple[int, Completion]]:
        """As they finish. With a seed, a case's reply does not depend on its place in the batch."""
        settings = self.settings
        seeds = [
            secrets.randbits(31)
            if settings.seed is None
            else derive_seed(settings.seed, mistake.example.id, prompt[-1]["content"])
            for mistake, prompt in zip(mistakes, prompts, strict=True)
        ]
        with keys_known_as(_OWN_NAMES):
            for index, reply in replies(
                self.model, prompts, seeds, settings.max_tokens, settings.temperature
            ):
                if flaw := _flaw(reply):
                    self.progress.say(f"{mistakes[index].example.origin}: {flaw}")
                yield index, reply

    def _endpoint(self) -> Generator:
        from rft.models.generation.remote.endpoint import Endpoint

        check_url(str(self.settings.url), "")
        return Endpoint(self.settings.model_name_or_path, ServerSettings(url=self.settings.url), "reflector")

    def _local_model(self) -> Generator:
        settings = self.settings
        model = ModelSettings(
            name=os.path.expanduser(settings.model_name_or_path),  # noqa: PTH111, since Path drops a "./"
            trust_remote_code=settings.trust_remote_code,
            max_images=max(1, settings.max_image_num),
            # Thinking would use up the tokens of the paragraph. Other templates ignore this.
            chat_template_kwargs={"enable_thinking": False},
        )
        self._chat = chat = ChatFormat(model, "model_name_or_path")

        backend = BackendSettings(
            name=settings.backend, gpu_memory_utilization=settings.gpu_memory_utilization
        )
        if backend.name != "auto":
            chat.family.check(backend.name)
        backend.name = backends.pick_backend(Config(model=model, backend=backend))
        chat.family.check(backend.name)
        self.progress.say(f"{settings.model_name_or_path} on {backend.name}.")
        self._context = min(self._context, chat.context_length)
        log = Path(tempfile.gettempdir()) / f"rft-vllm-{secrets.token_hex(8)}.log"
        return backends.make_policy(
            model, backend, chat, self.progress, context_length=self._context, lora_rank=None, log=log
        )


def _prompts(own: str | os.PathLike[str] | None) -> Prompts:
    prompts = Prompts()
    if own is not None:
        origin = Path("prompt" if isinstance(own, str) else own)
        prompts.put("agent", own if isinstance(own, str) else read_text(origin), origin)
        values = dict.fromkeys(("question", "task_context", "correct_answer"), "?")
        if _SENTINEL not in prompts.render("agent", **values, negative_samples=[_SENTINEL], image_count=1):
            raise InputError(
                f"{origin} never shows the wrong answers. It is a Jinja template (as text or a Path), "
                "so write {{ negative_samples }} in it, or loop over them."
            )
    return prompts


def _worked(prompts: Prompts, settings: AgentSettings) -> list[Message]:
    """The shipped ones answer the shipped prompt, and so do not go with a user's."""
    own = settings.worked
    if own is None and settings.prompt is not None:
        return []
    origin = Path(own if isinstance(own, os.PathLike) else "worked")
    if own is not None:
        prompts.put("agent_worked", own if isinstance(own, str) else read_text(origin), origin)
    turns = worked_turns(text := prompts.render("agent_worked"))
    if text and not turns:
        raise InputError(
            f'{origin} has no worked reflection. Begin each with "Problem:", and its reply, on a new line, '
            'with "Lesson:".'
        )
    # A reply is a bare paragraph.
    return [
        Message(role=one["role"], content=one["content"].removeprefix("Lesson:").strip()) for one in turns
    ]


def _flaw(reply: Completion) -> str | None:
    if reply.finish == "overflow":
        return "no reflection, as the prompt is too long for the server. Shorten the case."
    if reply.finish == "length":
        return "the reflection was cut off. Raise max_tokens."
    return None if read_paragraph(reply) else "the model wrote no reflection."
