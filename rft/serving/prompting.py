"""A user's question to the prompt that the run's held-out arm would have been given."""

import copy
import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jinja2
from PIL import Image

from rft.core.disk.images import image_id, stage_image
from rft.core.errors import InputError
from rft.core.generation import Completion, Constraint
from rft.core.tools.call_logs import as_asked, as_reply, in_order_of_calls, offering
from rft.core.tools.calls import calls_or_text, on_the_wire, steps_of, tools_of
from rft.core.tools.schemas import as_tools
from rft.core.types import Case, Example, Message, Tool, database_of, database_turn, images_of, user_turn
from rft.data.parsing.problem_ids import identified, under_system
from rft.memory.index import CALLER
from rft.method.retrieval import Retriever
from rft.models.generation.chat import ChatFormat
from rft.serving.corrections import correction_of
from rft.tasks.presentation import Presentation, PromptBuilder, as_case
from rft.tasks.protocol import HasTools, setting_of
from rft.tasks.short.forms import constraint_for
from rft.tasks.short.options import LETTERS

Picture = str | os.PathLike[str] | bytes | Image.Image
FIELDS = ("question", "images", "options", "history", "tools", "db_id")


@dataclass(frozen=True)
class Question:
    example: Example
    history: tuple[Message, ...] = ()
    """Unlike the example's own context, it gives way when the prompt is too long."""
    is_measured: bool = False
    caller: str = ""
    """As in `Feedback`."""

    @property
    def whole(self) -> Example:
        return replace(self.example, context=(*self.example.context, *self.history))


@dataclass(frozen=True, kw_only=True)
class _AmongStrangers(Example):
    """To the leak guard, other callers' lessons are as the problem's own: never to be shown."""

    strangers: tuple[str, ...]

    @property
    def source_keys(self) -> tuple[str, ...]:
        return (*super().source_keys, *self.strangers)


@dataclass(frozen=True, kw_only=True)
class Prompt:
    example: Example
    """With the history that fitted."""
    messages: list[Message]
    cases: tuple[Case, ...]
    conversation: tuple[Message, ...]
    """The history that fitted, and the question, without lessons."""
    dropped_turns: int
    constraint: Constraint | None = None
    may_call: bool = False

    def reply(self, text: str) -> tuple[str, list[dict[str, Any]]]:
        """A response's words, and its calls as OpenAI's `tool_calls`."""
        words, calls = calls_or_text(text) if self.may_call else (text, [])
        return words, [on_the_wire(call, f"call_{secrets.token_hex(12)}") for call in calls]

    @property
    def settled(self) -> Completion | None:
        """The answer, where a correction leaves nothing to ask."""
        return None if self.messages else Completion(self.cases[0].response)


@dataclass(frozen=True, kw_only=True)
class Prompter:
    prompt_builder: PromptBuilder
    system: tuple[str, ...]
    chat: ChatFormat
    max_tokens: int
    max_images: int
    retriever: Retriever | None
    shown: Presentation
    form: Constraint | None = None

    def question(self, given: str | Mapping[str, Any] | Example) -> Question:
        """An `Example` is taken as it is, and so is not shown the lessons that came from it."""
        if isinstance(given, Example):
            return self._checked(Question(given, is_measured=True))
        fields = given if isinstance(given, Mapping) else {"question": given}
        if unknown := set(fields) - set(FIELDS):
            raise InputError(
                f"A question has no field {unknown.pop()!r}. Its fields are {', '.join(FIELDS)}."
            )
        text, images = fields.get("question", ""), _paths(fields.get("images"))
        history = list(map(_turn, in_order_of_calls(list(map(_mapping, fields.get("history") or ())))))
        tools = self._tools(fields.get("tools") or tools_of(history), history)
        history = [turn for turn in history if "tools" not in turn]
        if tools and isinstance(text, str):
            history, text = _with_steps(history, text)
        if not isinstance(text, str) or not (text.strip() or images):
            raise InputError(f"{text!r} is not a question. Give some text, or an image.")
        options = fields.get("options") or ()
        if isinstance(options, str) or len(options) > len(LETTERS):
            raise InputError(f"Give the options as a list of at most {len(LETTERS)} texts.")
        # As in the data, the turn that names a database is the problem's own, and no history.
        turn = database_turn(fields.get("db_id") or database_of(history))
        named = [turn] if fields.get("db_id") or turn in history else []
        text, options = text.strip(), tuple(str(option).strip() for option in options)
        example = Example(
            id="",
            question=text,
            images=images,
            options=options,
            answer="",
            context=(*offering(tools), *named),
        )
        example = under_system(example, self.system)
        # The leak guard protects measurements. A user who asks again wants the lesson from last time, so
        # the question has an identity only where random lessons are drawn by it.
        if self.retriever and self.retriever.random_seed is not None:
            example = identified(example)
        if self.prompt_builder.task.ask(example) == text and not all(option in text for option in options):
            raise InputError("This run's task shows no options. Put them in the question, or leave them out.")
        # An earlier answer's history holds the data's system turn already.
        return self._checked(
            Question(example, tuple(turn for turn in history if turn not in example.context))
        )

    def without_tools(self) -> "Prompter":
        """One that offers none of the run's own, and so shows no case that calls."""
        if not isinstance(self.prompt_builder.task, HasTools):
            return self
        task = copy.copy(self.prompt_builder.task)
        task.tools = []
        return replace(
            self,
            prompt_builder=replace(self.prompt_builder, task=task),
            retriever=self.retriever and replace(self.retriever, task=task),
        )

    def correction(self, question: Question) -> Prompt | None:
        """If a user has corrected this very question, a prompt whose one case is the answer.

        A small model does not reliably copy even its own question's case, so it is not asked.
        """
        if self.retriever is None or question.is_measured:
            return None
        task, example = self.prompt_builder.task, question.whole
        if (lesson := correction_of(example, question.caller, task, self.retriever.memory)) is None:
            return None
        return self._prompt(example, [], (as_case(lesson, 1.0),), 0)

    def prompts(self, questions: Sequence[Question]) -> list[Prompt]:
        examples = list(map(self._guarded, questions))
        found = self.retriever.cases(examples, self.shown) if self.retriever else [() for _ in examples]
        try:
            return [self._fitted(*pair) for pair in zip(questions, found, strict=True)]
        except jinja2.TemplateError as error:
            raise InputError(f"The model's chat template refuses the conversation: {error}.") from None

    def _guarded(self, question: Question) -> Example:
        if self.retriever is None:
            return question.example
        with self.retriever.memory.indexed() as index:
            strangers = tuple(index.callers - {CALLER + question.caller})
        return _AmongStrangers(**vars(question.whole), strangers=strangers)

    def _fitted(self, question: Question, cases: tuple[Case, ...]) -> Prompt:
        """The oldest exchanges go, until the images are few enough and a whole answer has room."""
        example, history = question.example, question.history
        while len(images_of(history)) + len(example.images) > self.max_images:
            history = _without_oldest(history)
        if self.retriever and (seen := len(images_of(history))):
            retriever = replace(self.retriever, max_images=self.max_images - seen)
            (cases,) = retriever.cases([self._guarded(question)], self.shown)
        while True:
            asked = replace(example, context=(*example.context, *history))
            messages = self.prompt_builder.with_cases(asked, cases, self.shown)
            shorter = _without_oldest(history)
            if not history or self._leaves_room(messages) or shorter == history:
                break
            history = shorter
        return self._prompt(asked, messages, cases, len(question.history) - len(history))

    def _prompt(
        self, asked: Example, messages: list[Message], cases: tuple[Case, ...], dropped: int
    ) -> Prompt:
        question, may_call = self.prompt_builder.task.ask(asked), bool(self.prompt_builder.tools(asked))
        last = steps_of(question, asked.images) if may_call else [user_turn(question, asked.images)]
        return Prompt(
            example=asked,
            messages=messages,
            cases=cases,
            conversation=(*asked.context, *last),
            dropped_turns=dropped,
            constraint=constraint_for(self.form, asked, messages),
            may_call=may_call,
        )

    def _tools(self, given: Any, history: Sequence[Message]) -> list[Tool]:
        task = self.prompt_builder.task
        if not isinstance(task, HasTools):
            if given or any(turn["role"] == "tool" for turn in history):
                raise InputError(
                    "This run was not trained with task=tools. Leave the tools and their results out."
                )
            return []
        try:
            return as_tools(given) if given else task.tools
        except ValueError as error:
            raise InputError(f"The tools cannot be read: {error}. List them as OpenAI does.") from None

    def _leaves_room(self, messages: list[Message]) -> bool:
        # Where the token limit is most of the context, no history at all would leave room for it.
        room = min(self.max_tokens, self.chat.context_length // 2)
        return len(self.chat.encode_prompt(messages)) + room <= self.chat.context_length

    def _checked(self, question: Question) -> Question:
        setting_of(self.prompt_builder.task, question.whole)  # refuses a database that is not there
        own = question.example.images
        if self.chat.vision is None and (own or images_of(question.history)):
            raise InputError("This is a text model, which reads no images. Leave them out.")
        if len(own) > self.max_images:
            raise InputError(f"The question has {len(own)} images. Give at most {self.max_images}.")
        return question


def _paths(images: Picture | Iterable[Picture] | None) -> tuple[str, ...]:
    if isinstance(images, str | os.PathLike | bytes | Image.Image):
        images = [images]
    paths = tuple(
        stage_image(one) if isinstance(one, bytes | Image.Image) else os.fspath(one) for one in images or ()
    )
    for path in paths:
        image_id(path)  # a missing or broken file is refused before any weights load
    return paths


def _mapping(turn: Any) -> Mapping[str, Any]:
    return turn if isinstance(turn, Mapping) else {}


def _turn(given: Mapping[str, Any]) -> Message:
    role, content = given.get("role"), given.get("content")
    if role == "assistant" and given.get("tool_calls"):
        try:
            content = as_reply(given)
        except (ValueError, TypeError) as error:
            raise InputError(f"A call in the history cannot be read: {error}.") from None
    if role not in ("system", "user", "assistant", "tool") or not isinstance(content, str):
        raise InputError(
            'Each turn of history needs a role and text, as in {"role": "user", "content": "Hi"}.'
        )
    if role == "system" and given.get("tools") and not content:
        return offering(given["tools"])[0]
    return (
        user_turn(content, _paths(given.get("images")))
        if role == "user"
        else Message(role=role, content=content)
    )


def _with_steps(history: list[Message], text: str) -> tuple[list[Message], str]:
    """After a tool's result there is no new question: the user's last goes on, with the steps since."""
    goes_on = not text.strip() and history and history[-1]["role"] == "tool"
    try:
        *before, asked = as_asked(history if goes_on else [*history, user_turn(text)])
    except ValueError:
        raise InputError("A tool's result must follow a turn of the user's, and the call.") from None
    return before, asked["content"]


def _without_oldest(history: tuple[Message, ...]) -> tuple[Message, ...]:
    """From the next user's turn on. System turns stay."""
    system = [turn for turn in history if turn["role"] == "system"]
    rest = [turn for turn in history if turn["role"] != "system"][1:]
    start = next((index for index, turn in enumerate(rest) if turn["role"] == "user"), len(rest))
    return (*system, *rest[start:])
