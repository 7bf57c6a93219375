"""The records that pass between stages. Their fields are the columns of the run folder's files."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired

# pydantic, which reads the files, takes no other before Python 3.12.
from typing_extensions import TypedDict

from rft.core.identity import digest

Verdict = Literal["correct", "wrong", "unreadable", "truncated", "unknown"]
Source = Literal["own", "lesson", "reflection", "gold", "correction", "worked", "mend", "practice"]
CheckVerdict = Literal["passed", "unchecked", "empty", "doubtful", "failed"]
PracticeSource = Literal["recombined", "written"]
Aid = Literal["none", "lesson", "reflection", "correction", "mend", "reuse"]
LessonStatus = Literal["active", "retired", "deleted"]

FAILURES: tuple[Verdict, ...] = ("wrong", "unreadable", "truncated")
SOURCES: tuple[Source, ...] = ("own", "lesson", "reflection", "gold")
"""Those that every round counts, if only as zero."""
DEFINITION = "definition"
"""The error type of a lesson that the user stated."""
REASONING_ERRORS = ("calculation", "setup", "logic")
ERROR_TYPES = (*REASONING_ERRORS, "misreading", "knowledge", "format", "other")


Tool = dict[str, Any]
"""A function with its JSON Schema, as OpenAI lists it under `tools`."""


class Message(TypedDict):
    """One chat turn."""

    role: str
    content: str
    images: NotRequired[list[str]]
    """Paths of the images that come before the text. The key is absent where there are none."""
    tools: NotRequired[list[Tool]]
    """On a system turn: those that the assistant may call."""


def user_turn(content: str, images: Sequence[str] = ()) -> Message:
    turn = Message(role="user", content=content)
    if images:
        turn["images"] = list(images)
    return turn


def images_of(messages: Iterable[Message]) -> list[str]:
    return [path for turn in messages for path in turn.get("images", ())]


@dataclass(frozen=True, kw_only=True)
class Example:
    """A problem with a checkable answer."""

    id: str
    """Equal where the pixels are, and the questions differ only in Unicode form, case or spacing."""
    question: str
    images: tuple[str, ...] = ()
    """Paths."""
    answer: str
    """What the grader compares with, as typed: the final answer alone, or expected rows or tests."""
    response: str | None = None
    """A whole response from `data.worked`, which the grader has accepted."""
    solution: str | None = None
    """A written reference solution, if the data has one."""
    aliases: tuple[str, ...] = ()
    """Other answers that count as correct."""
    options: tuple[str, ...] = ()
    context: tuple[Message, ...] = ()
    """Chat turns that come before the question."""
    group: str | None = None
    attempts: tuple[str, ...] = ()
    """Outputs that the user had already logged."""
    origin: str = ""
    """Where the row came from, such as `train.csv:12`."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The whole row, kept only for a custom grader."""
    evidence: str = ""
    """What the row says that its question's words mean. The question begins with it."""
    made_up: bool = False
    """It stands in for problems that the user did not bring. It is never held out."""
    model_written: bool = False
    """The answer is the user's and the question a model's, so it is trained on and never measured."""

    @property
    def source_keys(self) -> tuple[str, ...]:
        """What a lesson from this problem is stamped with, and so withheld from."""
        return (self.id,) if self.group is None else (self.id, f"group:{self.group}")


@dataclass(frozen=True)
class Definition:
    """What the user says that a word means."""

    term: str
    """Empty for a remark that defines nothing."""
    text: str
    """The rest in the user's words, with code in backticks or fences."""
    line: int


def database_turn(name: str) -> Message:
    """A turn is part of a problem's identity and follows it everywhere, and any client can send one."""
    return Message(role="system", content=f"Database: {name}")


def database_of(turns: Iterable[Message]) -> str:
    """The last that the system turns name."""
    system = "\n".join(turn["content"] for turn in turns if turn["role"] == "system")
    return "".join(re.findall(r"(?im)^database:(.*)", system)[-1:]).strip()


def shown_images(example: Example) -> list[str]:
    return [*images_of(example.context), *example.images]


def can_be_varied(example: Example) -> bool:
    """One question in text. Nobody could make up its picture, and earlier turns would not fit a new one."""
    is_alone = all(turn["role"] == "system" for turn in example.context)
    return is_alone and not example.images and not example.options


@dataclass(frozen=True)
class Grade:
    """A grader's judgement of one response."""

    verdict: Verdict
    score: float = 0.0
    """Partial credit from 0 to 1. Only the verdict decides what is trained on."""
    feedback: str = ""
    """What is right and wrong, in words, for the reflector. It may reveal the correct answer."""
    extracted: str | None = None
    """The final answer as found in the response, in a canonical spelling."""
    doubt: str = ""
    """Why a correct response may be right for the wrong reason. It then counts, but is not taught."""

    @property
    def correct(self) -> bool:
        return self.verdict == "correct"


@dataclass(frozen=True)
class Check:
    """What can be told of a response without a reference."""

    verdict: CheckVerdict
    """`empty` finds nothing, which may be the truth. `failed` cannot be right, and is never served."""
    feedback: str = ""
    """What is amiss, in words. It may quote stored values."""
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[Any, ...], ...] | None = None
    """What a query returned, as numbers, texts and None."""
    mends: tuple[str, ...] = ()
    """Responses that differ only at its faults, and pass."""
    is_beyond_data: bool = False
    """The question asks for what is not there, so another try could only answer another question."""

    @property
    def passed(self) -> bool:
        """Whether nothing speaks against it."""
        return self.verdict in ("passed", "unchecked")


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One graded response to one problem."""

    example_id: str
    response: str
    grade: Grade
    aid: Aid = "none"
    """What the prompt held beside the question. The policy did not write a correction, mend or reuse."""
    wave: int | None = None
    """Which step of its round it came from; none for the first samples."""
    lesson_ids: tuple[str, ...] = ()
    token_ids: tuple[int, ...] = ()
    """The response exactly as sampled; empty for a logged output."""
    prompt_tokens: int = 0
    check: CheckVerdict | None = None
    """This and the rest are for an answer as it would be served. One that has `failed` is not."""
    log_likelihood: float | None = None
    """Of the first response, if another has taken its place."""
    first_correct: bool | None = None
    """Only where one has."""
    all_tokens: int | None = None
    """Generated for it, where that is not just `token_ids`."""
    confidence: float | None = None


@dataclass(frozen=True, kw_only=True)
class Reflection:
    """What the reflector made of one problem's failures."""

    example_id: str
    wrong_answer: str
    text: str = ""
    error_type: str = "other"
    first_wrong_step: str = ""
    lesson: str = ""
    """What verifying left of it, a line for each lesson; empty if it was refused."""
    screened: str | None = None
    """Why there is no written lesson."""
    tokens: int = 0
    """Tokens generated for it; 0 if the reflector was not asked, or had seen this mistake before."""
    prompt_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """An entry in the memory: written advice, the worked case behind it, and its record."""

    id: str = ""
    """Given by the memory when empty."""
    lesson: str
    question: str
    images: tuple[str, ...] = ()
    """Paths of the question's images. The memory keeps copies, and returns the paths of those."""
    answer: str = ""
    """The case's correct final answer."""
    response: str = ""
    """A whole correct response, in the format that the model is asked for."""
    wrong_answer: str = ""
    reflection: str = ""
    error_type: str = "other"
    run: str = ""
    round: int = 0
    sources: tuple[str, ...] = ()
    """The problems and groups that contributed to it. It is never retrieved for them."""
    uses: int = 0
    helpful: int = 0
    harmful: int = 0
    status: LessonStatus = "active"
    pinned: bool = False


@dataclass(frozen=True, kw_only=True)
class Practice:
    """A made-up problem. It is trained on, and never measured."""

    id: str
    question: str
    response: str
    answer: str
    lesson_ids: tuple[str, ...]
    """The lessons that it uses, and the cases that it was made from."""
    made_from: tuple[str, ...]
    """The source keys of the user's problems that it comes from."""
    source: PracticeSource
    context: tuple[Message, ...] = ()

    @property
    def entry_id(self) -> str:
        """In the memory."""
        return digest("practice", self.id, self.response)

    def example(self, reasons: bool = False) -> Example:
        """A model that `reasons` is taught its own working, and not the reflector's."""
        return Example(
            id=self.id,
            question=self.question,
            answer=self.answer,
            response=None if reasons else self.response,
            context=self.context,
            origin="practice",
        )


@dataclass(frozen=True, kw_only=True)
class Credit:
    """What one use of a lesson on one problem did, against fresh unaided samples of that problem."""

    run: str
    round: int
    example_id: str
    question: str
    lesson_id: str
    effect: Literal[-1, 0, 1]
    """Harmed, made no difference, or helped."""


@dataclass(frozen=True, kw_only=True)
class PreferencePair:
    """A row of TRL's conversational preference format, with where it came from."""

    prompt: list[Message]
    chosen: list[Message]
    rejected: list[Message]
    example_id: str
    source: Source
    chosen_token_ids: tuple[int, ...] = ()
    rejected_token_ids: tuple[int, ...] = ()
    """The answers as sampled. Training uses them as long as they spell the text."""
    chat_template_kwargs: dict[str, Any] | None = None
    images: list[str] | None = None
    """All of the prompt's, in order. None without any, since TRL takes even an empty list for vision data."""


@dataclass(frozen=True, kw_only=True)
class Demonstration:
    """A row of TRL's conversational prompt-completion format, for supervised training."""

    prompt: list[Message]
    completion: list[Message]
    example_id: str = ""
    kind: Literal["corrected", "kept", "gold", "given", "solved", "with_cases", "practice"]
    """A trace that corrects or keeps its first answer, the data's answer, a user's row, or a success."""
    taught_turns: tuple[int, ...] = ()
    """The places in the prompt of cases' responses, which are trained on too."""
    images: list[str] | None = None

    @classmethod
    def of(cls, prompt: list[Message], response: str, **fields: Any) -> "Demonstration":
        completion = [Message(role="assistant", content=response)]
        return cls(prompt=prompt, completion=completion, images=images_of(prompt) or None, **fields)


@dataclass(frozen=True, kw_only=True)
class Case:
    """A lesson as it stood when it was retrieved, so that a later edit does not rewrite the record."""

    lesson_id: str
    question: str
    images: tuple[str, ...] = ()
    answer: str
    response: str
    lesson: str
    similarity: float | None = None
    """None for a case that was not picked for the problem."""


@dataclass(frozen=True, kw_only=True)
class Retrieval:
    """A problem chosen for a retry, with the lessons for it, best first."""

    example_id: str
    solved: bool
    cases: tuple[Case, ...]
