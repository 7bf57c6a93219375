"""Reflect: a model reads a problem's failures beside the correct answer, and writes down what they teach.

Small models keep to no format, so the reply is read leniently and then screened. A refused lesson costs only
its words: the worked case is remembered all the same.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rft.core.generation import Completion, Generator, Request
from rft.core.identity import derive_seed, fold
from rft.core.meanings import meanings_in
from rft.core.prompts import Prompts
from rft.core.types import ERROR_TYPES, Message, Reflection, shown_images, user_turn
from rft.method.mistakes import Mistake, describe, fitted, named_slips, shorten
from rft.method.sampling import Tick
from rft.tasks.protocol import Task, setting_of

SHOWN_ATTEMPTS = 3
_ROOM_FOR_WORKED = 48
_MIN_LESSON_WORDS = 3
_MAX_LESSON_CHARACTERS = 600
_HEADING = re.compile(
    r"^[ \t*#>\d.)-]{0,12}(reflection|error type|first wrong step|lesson)[ *]{0,4}:[ *]{0,4}", re.I | re.M
)
# Not the graders' `without_thinking`: to that, a reply in <reflection> tags is all thinking.
_THINKING = re.compile(r"\A.*</think>|<think>.*\Z", re.S)

_TITLE = re.compile(r"\A[*# ]*reflection[* ]*:[* ]*|</?reflection>", re.I)


@dataclass(frozen=True, kw_only=True)
class Reflector:
    model: Generator
    task: Task
    prompts: Prompts
    worked: str = "reflections_steps"
    """The template with the worked reflections."""
    max_tokens: int
    max_prompt_tokens: int
    temperature: float
    seed: int = 0

    def reflect(self, mistakes: Sequence[Mistake], tick: Tick) -> list[Reflection]:
        prompts = [self.messages(mistake) for mistake in mistakes]
        seeds = [derive_seed(self.seed, mistake.example.id) for mistake in mistakes]
        read = {}
        for index, completion in replies(self.model, prompts, seeds, self.max_tokens, self.temperature):
            read[index] = read_reflection(mistakes[index], prompts[index], completion)
            tick()
        return [read[index] for index in range(len(mistakes))]

    def messages(self, mistake: Mistake) -> list[Message]:
        count = self.model.count_tokens
        example, failures = mistake.example, mistake.failures[: 1 if mistake.missing else SHOWN_ATTEMPTS]
        responses = [attempt.response.strip() for attempt in failures]
        if mistake.missing:
            # A small model loses the thread in a response that runs on.
            responses = [shorten(one, 2 * count(example.answer) + 16, count) for one in responses]
        feedback = [
            " ".join(filter(None, [one.grade.feedback, *named_slips(one.response)])) for one in failures
        ]

        def write(limit: int) -> list[Message]:
            instruction = "" if mistake.missing else shorten(setting_of(self.task, example), 2 * limit, count)
            error_types = () if mistake.error_type else ERROR_TYPES
            system = self.prompts.render("reflect_system", instruction=instruction, error_types=error_types)
            told = describe(example, responses, self.task, limit, count)
            attempts = [
                {"response": response, "feedback": shorten(words, limit, count)}
                for response, words in zip(told.responses, feedback, strict=True)
            ]
            missing = shorten(mistake.missing, limit, count)
            user = self.prompts.render(
                "reflect", question=told.question, answer=told.answer, attempts=attempts, missing=missing
            )
            images = shown_images(example)
            worked = worked_turns(self.prompts.render(self.worked)) if limit >= _ROOM_FOR_WORKED else []
            return [{"role": "system", "content": system}, *worked, user_turn(user, images)]

        return fitted(write, self.max_prompt_tokens, count)


def worked_turns(text: str) -> list[Message]:
    """Each paragraph is a request, and from its line "Lesson:" on the reply."""
    turns: list[Message] = []
    for paragraph in re.split(r"\n\s*\n(?=Problem:)", text):
        request, found, reply = paragraph.partition("\nLesson:")
        if found:
            turns += [user_turn(request), Message(role="assistant", content=f"Lesson:{reply}".strip())]
    return turns


def after_thinking(reply: str) -> str:
    return _THINKING.sub("", reply).strip()


def replies(
    model: Generator,
    prompts: Sequence[list[Message]],
    seeds: Sequence[int],
    max_tokens: int,
    temperature: float,
) -> Iterator[tuple[int, Completion]]:
    """Each prompt's index with the reply to it, as they finish."""
    requests = [
        Request(messages=prompt, max_tokens=max_tokens, temperature=temperature, seed=seed)
        for prompt, seed in zip(prompts, seeds, strict=True)
    ]
    for index, (completion,) in model.generate(requests):
        yield index, completion


def read_paragraph(completion: Completion) -> str:
    """The whole reply on one line, without its thinking or a title."""
    reply = " ".join(after_thinking(completion.text).split())
    return _TITLE.sub("", reply).strip()


def read_reflection(mistake: Mistake, prompt: Sequence[Message], completion: Completion) -> Reflection:
    reply = after_thinking(completion.text)
    opening, *rest = _HEADING.split(reply)
    sections: dict[str, str] = {}
    for heading, body in zip(rest[::2], rest[1::2], strict=True):
        sections.setdefault(heading.lower(), " ".join(body.split()))
    text = sections.get("reflection") or " ".join(opening.split()) or sections.get("lesson", "")
    lesson = _before_echo(sections.get("lesson") or text, prompt)
    # The last line of a reply that was cut off may be half a condition.
    stated = meanings_in(reply if completion.finish == "stop" else reply.rpartition("\n")[0])
    lesson_ended = "lesson" in sections and rest[-2].lower() != "lesson"
    if stated:
        screened, kept = None, "\n".join(map(str, stated))
    else:
        screened = screen(lesson, prompt, cut_off=completion.finish != "stop" and not lesson_ended)
        kept = "" if screened else shorten(lesson, _MAX_LESSON_CHARACTERS, len)
    named = re.search("|".join(ERROR_TYPES), sections.get("error type", "").lower())
    return Reflection(
        example_id=mistake.example.id,
        wrong_answer=mistake.wrong_answer,
        text=text,
        error_type=named[0] if named and not mistake.error_type else evident_error_type(mistake),
        first_wrong_step=sections.get("first wrong step", ""),
        lesson=kept,
        screened=screened,
        tokens=completion.tokens,
        prompt_tokens=completion.prompt_tokens,
    )


def unreflected(mistake: Mistake) -> Reflection:
    """The record of a mistake that the reflector was not asked about."""
    return Reflection(
        example_id=mistake.example.id,
        wrong_answer=mistake.wrong_answer,
        error_type=evident_error_type(mistake),
        screened="not_asked",
    )


def evident_error_type(mistake: Mistake) -> str:
    """The task's, if it can tell: `other` is for a mistake that was looked at, and fits no type."""
    return mistake.error_type if mistake.failures[0].grade.verdict == "wrong" else "format"


def screen(lesson: str, prompt: Sequence[Message], cut_off: bool) -> str | None:
    """Why `lesson` is not worth keeping, if it is not."""
    words = _words(lesson)
    phrases = _phrases(words)
    if phrases and len(set(phrases)) < 0.7 * len(phrases):
        return "looping"
    if cut_off:
        return "cut_off"
    if len(words) < _MIN_LESSON_WORDS:
        return "empty"
    shown = set(_phrases(_words(" ".join(turn["content"] for turn in prompt))))
    if sum(phrase in shown for phrase in phrases) > 0.7 * len(phrases):
        return "echo"
    return None


def _before_echo(lesson: str, prompt: Sequence[Message]) -> str:
    """A small model often runs on from its lesson into the request that it has just read."""
    request = prompt[-1]["content"].strip().rpartition("\n")[2].partition(". ")[0]
    return lesson.partition(f" {request}")[0] if len(_words(request)) > _MIN_LESSON_WORDS else lesson


def _words(text: str) -> list[str]:
    # Each character of a script without spaces counts as a word.
    return re.findall(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u9fff]+", fold(text))


def _phrases(words: list[str]) -> list[tuple[str, ...]]:
    return list(zip(words, words[1:], words[2:], strict=False))
