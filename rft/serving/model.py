"""`rft.load`: a run or a model export, as an object that answers questions.

Prompts, retrieval and decoding are the loop's own, so that an arm answers as it did when it was measured.
"""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from rft.core.config.model import BackendSettings
from rft.core.errors import InputError
from rft.core.generation import Completion, Policy, Request
from rft.core.identity import digest
from rft.core.types import Case, CheckVerdict, Example, Lesson, Message
from rft.data.parsing.problem_ids import identified
from rft.models.generation.chat import chat_turns
from rft.runs.config.checks import check_url
from rft.runs.store.feedback import unjudged
from rft.serving.assessing import Assessment, Assessor
from rft.serving.corrections import Verdict
from rft.serving.opening import ModelFolder
from rft.serving.prompting import FIELDS, Picture, Prompt, Prompter
from rft.serving.sections import split
from rft.tasks.kinds import kind_of
from rft.tasks.presentation import in_full
from rft.tasks.reading.extraction import final_answer

MEMORY_CHANGED = "The memory has changed, so the accuracy that was measured with it no longer describes it."


@dataclass(frozen=True, kw_only=True)
class Answer:
    text: str
    """The whole response, even if it is declined."""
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
    tool_calls: tuple[dict[str, Any], ...] = ()
    """As OpenAI writes them. To go on, add a turn for each result to `history`, and ask no new question."""
    confidence: float | None = None
    """The chance that it is right. None from a run of an earlier release."""
    declined: bool = False
    """It failed its check, or is too unsure for the precision. `final`, `output` and the like are empty."""
    check: CheckVerdict = "unchecked"
    feedback: str = ""
    """What the check found amiss."""
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[Any, ...], ...] | None = None
    """What the query returned; None if none was run."""

    def __str__(self) -> str:
        return "" if self.declined else self.text


class Model:
    """Made by `rft.load`. The weights load with the first answer, and `close` frees them."""

    def __init__(
        self, arm: str, folder: ModelFolder, assessor: Assessor, prompter: Prompter, policy: Policy
    ) -> None:
        recipe = folder.recipe
        self._folder = folder
        self.arm = arm
        self.max_tokens = recipe.max_tokens
        self._recipe = recipe
        self._prompter = prompter
        self._policy = policy
        self._assessor = assessor

    def answer(
        self,
        question: str = "",
        *,
        images: Picture | Sequence[Picture] = (),
        options: Sequence[str] = (),
        history: Sequence[Mapping[str, Any]] = (),
        tools: Sequence[Mapping[str, Any]] = (),
        db_id: str = "",
        stream: Callable[[str], None] | None = None,
    ) -> Answer:
        """`images` are paths, bytes or PIL images. `stream` is called with each new piece of the text.

        `db_id` chooses from a folder of databases.
        An answer that may yet be replaced or declined comes in one piece, once it stands.
        """
        (prompt,) = self._prompts(
            [dict(zip(FIELDS, (question, images, options, history, tools, db_id), strict=True))]
        )
        assessor = self._assessor
        if stream and not prompt.settled and not assessor.holds_back:
            request = self._request(prompt)
            draft = assessor.answerer.draft(prompt.example, request, self._policy.stream(request, stream))
            (familiarity,) = assessor.familiarity([prompt.example])
            return self._answer(prompt, draft.completion, assessor.assess(draft, familiarity))
        (answer,) = self._answers([prompt])
        if stream and not answer.declined:
            stream(answer.text)
        return answer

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
        tools: Sequence[Mapping[str, Any]] = (),
        db_id: str = "",
    ) -> list[dict[str, Any]]:
        """The prompt with its lessons, in OpenAI's chat format. Send it with temperature 0."""
        asked = dict(zip(FIELDS, (question, images, options, history, tools, db_id), strict=True))
        (prompt,) = self._prompts([asked], corrected=False)
        return chat_turns(self._prompter.chat.prepare(prompt.messages))

    def remember(
        self,
        question: str = "",
        *,
        answer: str = "",
        lesson: str = "",
        images: Picture | Sequence[Picture] = (),
        options: Sequence[str] = (),
        history: Sequence[Mapping[str, Any]] = (),
        tools: Sequence[Mapping[str, Any]] = (),
        db_id: str = "",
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
        asked = self._prompter.question(
            dict(zip(FIELDS, (question, images, options, history, tools, db_id), strict=True))
        )
        task = self._prompter.prompt_builder.task
        if in_full(task, asked.whole) == task.ask(asked.example):  # it holds in any conversation
            asked = replace(asked, history=())
        # The same words are the same correction, however often they are given.
        id = digest(identified(asked.whole).id, answer, lesson)
        verdict = Verdict(answer=answer, lesson=lesson, insists=True)
        (saved,) = self._folder.corrections.take([(unjudged(id, self.arm, asked.whole, ""), verdict)])
        if isinstance(saved, InputError):
            raise saved
        assert saved.correction.lesson is not None
        warnings.warn(MEMORY_CHANGED, stacklevel=2)
        return saved.correction.lesson

    def close(self) -> None:
        self._policy.close()
        self._folder.checker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prompts(
        self, questions: Iterable[str | Mapping[str, Any] | Example], corrected: bool = True
    ) -> list[Prompt]:
        asked = list(map(self._prompter.question, questions))
        found = [self._prompter.correction(one) if corrected else None for one in asked]
        rest = iter(self._prompter.prompts([one for one, own in zip(asked, found, strict=True) if not own]))
        prompts = [own or next(rest) for own in found]
        if any(prompt.dropped_turns for prompt in prompts):
            warnings.warn(
                "The conversation outgrew the model, so its oldest turns were left out.", stacklevel=3
            )
        return prompts

    def _request(self, prompt: Prompt) -> Request:
        return self._recipe.decoding.request(prompt.messages, self.max_tokens, prompt.constraint)

    def _answers(self, prompts: list[Prompt]) -> list[Answer]:
        assessor, unsettled = self._assessor, [prompt for prompt in prompts if not prompt.settled]
        drafts = assessor.answerer.answer_all(
            self._policy, [(one.example, self._request(one)) for one in unsettled]
        )
        written = zip(drafts, assessor.familiarity([one.example for one in unsettled]), strict=True)
        answers = []
        for prompt in prompts:
            if completion := prompt.settled:
                answer = self._answer(prompt, completion, assessor.corrected(prompt.example, completion.text))
            else:
                draft, familiarity = next(written)
                answer = self._answer(prompt, draft.completion, assessor.assess(draft, familiarity))
                if draft.was_told and (first := draft.first):
                    answer = replace(answer, thinking=first.completion.text, reflection=first.check.feedback)
            answers.append(answer)
        return answers

    def _answer(self, prompt: Prompt, completion: Completion, assessment: Assessment) -> Answer:
        sections, final = split(completion.text), final_answer(completion.text)
        # In JSON, or in a format of the user's own, "the answer is" may be part of the answer.
        whole = final.mark == "statement" and kind_of(self._recipe.task).own_format
        answer = Answer(
            text=completion.text,
            final=sections["output"] if whole else final.text,
            thinking=sections["thinking"],
            reflection=sections["reflection"],
            output=sections["output"],
            lessons=prompt.cases,
            finish=completion.finish,
            history=(*prompt.conversation, Message(role="assistant", content=completion.text)),
            dropped_turns=prompt.dropped_turns,
            tool_calls=tuple(prompt.reply(completion.text)[1]),
            confidence=assessment.confidence,
            declined=assessment.declined,
            check=assessment.check.verdict,
            feedback=assessment.check.feedback,
            columns=assessment.check.columns,
            rows=assessment.check.rows,
        )
        if answer.declined:
            return replace(answer, final="", output="", tool_calls=(), columns=(), rows=None)
        return answer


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
    precision: float | None = None,
    database: str | os.PathLike[str] | None = None,
) -> Model:
    """Open a finished run or a model export. Bad input raises `InputError`.

    `arm` is `base`, `memory`, `dpo` or `dpo+memory`; by default the one that the run recommends. With `url`,
    your vLLM server answers, with the key in the environment variable `api_key_env`; without, this process
    does, in `dtype` if that is to differ from the run's. `base_model` says where the base model is now. A
    model's own code runs only with `trust_remote_code`, whatever the folder says. With `precision`, answers
    are declined so that this share of the rest is right. `database` is where queries are run, by default the
    run's own.
    """
    if url is not None:
        check_url(url, "")
    folder = ModelFolder(
        path,
        BackendSettings(name="server" if url else "transformers", url=url, api_key_env=api_key_env),
        device=device,
        dtype=dtype,
        base_model=base_model,
        trust_remote_code=trust_remote_code,
        precision=precision,
        database=database,
    )
    arm = arm or folder.manifest.recommended
    assessor, limits = folder.assessor(arm), folder.limits(arm)
    return Model(arm, folder, assessor, folder.prompter(arm, limits), folder.policy(arm, limits))
