"""`rft.load`: a run or a model export, as an object that answers questions.

Prompts, retrieval and decoding are the loop's own, so that an arm answers as it did when it was measured.
"""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from rft.core.arms import ARMS
from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.errors import InputError
from rft.core.generation import Completion, Policy, Request
from rft.core.progress import Progress, quieten_libraries
from rft.core.types import Case, Example, Lesson, Message
from rft.data.stamping import identified
from rft.memory.merging import apart
from rft.method.setup import make_retriever, open_memory, open_policy
from rft.models.checkpoint import CheckpointFolder
from rft.models.generation.chat import chat_turns
from rft.runs.folder import RunFolder
from rft.runs.model_manifest import ModelManifest
from rft.runs.recipe import Recipe
from rft.runs.validation import check_url
from rft.serving.prompting import FIELDS, Picture, Prompt, Prompter
from rft.serving.sections import split
from rft.tasks.extraction import final_answer
from rft.tasks.kinds import kind_of
from rft.tasks.presentation import Presentation

MEMORY_CHANGED = "The memory has changed, so the accuracy that was measured with it no longer describes it."
_DEVICES = ("auto", "cuda", "mps", "cpu")
_DTYPES = ("float32", "bfloat16")


@dataclass(frozen=True, kw_only=True)
class Answer:
    text: str
    """The whole response."""
    final: str
    """What it puts forward as the answer: the content of its box or answer tags, or else all of `output`."""
    thinking: str
    reflection: str
    output: str
    """The response without its thinking and reflection, and without those tags."""
    lessons: tuple[Case, ...]
    """Those in the prompt, best first."""
    finish: Literal["stop", "length", "overflow"]
    """`length`: cut off at the token limit. `overflow`: the prompt is too long, and there is no response."""
    history: tuple[Message, ...]
    """The conversation up to and including this answer, to pass with the next question."""
    dropped_turns: int
    """How many of the oldest turns of the history that was given no longer fitted."""

    def __str__(self) -> str:
        return self.text


class Model:
    """Made by `rft.load`. The weights load with the first answer, and `close` frees them."""

    def __init__(self, arm: str, recipe: Recipe, prompter: Prompter, policy: Policy) -> None:
        self.arm = arm
        self.max_tokens = recipe.max_tokens
        self._recipe = recipe
        self._prompter = prompter
        self._policy = policy

    def answer(
        self,
        question: str = "",
        *,
        images: Picture | Sequence[Picture] = (),
        options: Sequence[str] = (),
        history: Sequence[Mapping[str, Any]] = (),
        stream: Callable[[str], None] | None = None,
    ) -> Answer:
        """`images` are paths, bytes or PIL images. `stream` is called with each new piece of the text."""
        (prompt,) = self._prompts([dict(zip(FIELDS, (question, images, options, history), strict=True))])
        if stream is None:
            return self._answers([prompt])[0]
        return self._answer(prompt, self._policy.stream(self._request(prompt), stream))

    def answer_all(self, questions: Iterable[str | Mapping[str, Any] | Example]) -> list[Answer]:
        """In one batch. Each is a text, a mapping with the arguments of `answer`, or an `rft.Example`."""
        if isinstance(questions, str | Mapping):
            raise InputError("answer_all takes a list of questions. For one, use answer.")
        return self._answers(self._prompts(questions))

    def messages(
        self,
        question: str = "",
        *,
        images: Picture | Sequence[Picture] = (),
        options: Sequence[str] = (),
        history: Sequence[Mapping[str, Any]] = (),
    ) -> list[dict[str, Any]]:
        """The prompt with its lessons, in OpenAI's chat format. Send it with temperature 0."""
        (prompt,) = self._prompts([dict(zip(FIELDS, (question, images, options, history), strict=True))])
        return chat_turns(self._prompter.chat.prepare(prompt.messages))

    def remember(
        self,
        question: str = "",
        *,
        answer: str = "",
        lesson: str = "",
        images: Picture | Sequence[Picture] = (),
        options: Sequence[str] = (),
    ) -> Lesson:
        """Save a question's right `answer`, a written `lesson` or both, for good, in the folder's memory."""
        retriever, shown = self._prompter.retriever, self._prompter.shown
        if retriever is None or not shown.k:
            cure = (
                "Choose an arm with the memory."
                if self._recipe.presentation and shown.k
                else "The run used none."
            )
            raise InputError(f"The arm {self.arm} reads no lessons, so it would not see this one. {cure}")
        answer, lesson = answer.strip(), lesson.strip()
        if not answer and not lesson:
            raise InputError("There is nothing to remember. Give the right answer, or a lesson.")
        asked = self._prompter.question({"question": question, "images": images, "options": options})
        example = replace(asked.example, answer=answer, origin="The correction")
        task = self._recipe.asking_task([example] if answer else [])
        response = task.gold(example) if answer else ""
        # As a row of data, the question may come with the run's system turn or without.
        rows = identified(example), identified(replace(example, context=()))
        new = Lesson(
            lesson=lesson,
            question=task.ask(example),
            images=example.images,
            answer=answer,
            response=response,
            sources=tuple(key for row in rows for key in row.source_keys),
        )
        (stored,) = retriever.memory.add([apart(new)])
        if stored.status != "active":
            raise InputError(
                f"That lesson, {stored.id}, was {stored.status}. Reword it, or see `rft memory restore`."
            )
        warnings.warn(MEMORY_CHANGED, stacklevel=2)
        return stored

    def close(self) -> None:
        self._policy.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prompts(self, questions: Iterable[str | Mapping[str, Any] | Example]) -> list[Prompt]:
        prompts = self._prompter.prompts(list(map(self._prompter.question, questions)))
        if any(prompt.dropped_turns for prompt in prompts):
            warnings.warn(
                "The conversation outgrew the model, so its oldest turns were left out.", stacklevel=3
            )
        return prompts

    def _request(self, prompt: Prompt) -> Request:
        return Request(messages=prompt.messages, max_tokens=self.max_tokens)

    def _answers(self, prompts: list[Prompt]) -> list[Answer]:
        done = dict(self._policy.generate(list(map(self._request, prompts)))) if prompts else {}
        return [self._answer(prompt, done[index][0]) for index, prompt in enumerate(prompts)]

    def _answer(self, prompt: Prompt, completion: Completion) -> Answer:
        sections, final = split(completion.text), final_answer(completion.text)
        # In JSON, or in a format of the user's own, "the answer is" may be part of the answer.
        whole = final.mark == "statement" and kind_of(self._recipe.task).own_format
        return Answer(
            text=completion.text,
            final=sections["output"] if whole else final.text,
            thinking=sections["thinking"],
            reflection=sections["reflection"],
            output=sections["output"],
            lessons=prompt.cases,
            finish=completion.finish,
            history=(*prompt.conversation, Message(role="assistant", content=completion.text)),
            dropped_turns=prompt.dropped_turns,
        )


def load(
    path: str | os.PathLike[str],
    *,
    arm: str | None = None,
    url: str | None = None,
    api_key_env: str | None = None,
    device: str = "auto",
    dtype: str | None = None,
    base_model: str | os.PathLike[str] | None = None,
    trust_remote_code: bool = False,
) -> Model:
    """Open a finished run or a model export. Bad input raises `InputError`.

    `arm` is `base`, `memory`, `dpo` or `dpo+memory`; by default the one that the run recommends. With `url`,
    your vLLM server answers, with the key in the environment variable `api_key_env`; without, this process
    does, in `dtype` if that is to differ from the run's. `base_model` says where the base model is now. A
    model's own code runs only with `trust_remote_code`, whatever the folder says.
    """
    quieten_libraries()
    if url is not None:
        check_url(url, "")
    if device not in _DEVICES:
        raise InputError(f"There is no device {device!r}. The choices are {', '.join(_DEVICES)}.")
    if dtype not in (None, *_DTYPES):
        raise InputError(f"There is no dtype {dtype!r}. The choices are {', '.join(_DTYPES)}.")
    folder = Path(path).expanduser().absolute()
    manifest = ModelManifest.read(folder)
    recipe, arm = manifest.recipe, arm or manifest.recommended
    if arm not in manifest.arms:
        raise InputError(f"{folder} has no arm {arm!r} to load. Its arms are {', '.join(manifest.arms)}.")
    settings, checkpoint = manifest.weights(folder, arm)
    settings = _allowed(replace(settings, device=device, dtype=dtype or settings.dtype), trust_remote_code)
    if base_model is not None and settings.name != str(folder):
        settings = replace(settings, name=os.fspath(base_model))

    backend = BackendSettings(name="server" if url else "transformers", url=url, api_key_env=api_key_env)
    limits, progress = recipe.limits(settings, backend), Progress()
    chat = limits.chat
    assert chat is not None
    if recipe.revision and chat.revision and recipe.revision != chat.revision:
        progress.say(f"{settings.name} is now at revision {chat.revision}; the run used {recipe.revision}.")
    memory = open_memory(folder, limits.config) if ARMS[arm].with_memory else None
    policy = open_policy(
        limits,
        backend.name,
        progress,
        log=RunFolder(folder).vllm_log,
        lora_rank=(CheckpointFolder(checkpoint).adapter_config.get() or {}).get("r") if checkpoint else None,
        context_length=chat.context_length,
    )
    policy.use(checkpoint)
    prompter = Prompter(
        prompt_builder=limits.problems.prompt_builder,
        system=recipe.system,
        chat=chat,
        max_tokens=recipe.max_tokens,
        max_images=settings.max_images,
        retriever=None if memory is None else make_retriever(limits, memory, policy.count_tokens),
        shown=recipe.presentation or Presentation(k=0),
    )
    return Model(arm, recipe, prompter, policy)


def _allowed(settings: ModelSettings, trusted: bool) -> ModelSettings:
    if settings.trust_remote_code and not trusted:
        raise InputError(
            f"{settings.name} runs code of its own. If you trust it, say so: --trust-remote-code, or in "
            "Python trust_remote_code=True."
        )
    return replace(settings, trust_remote_code=trusted)
