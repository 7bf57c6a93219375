"""A model grades against a rubric. Only a verdict that it plainly gave counts."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rft.core.disk.encoding import read_text
from rft.core.disk.images import image_id
from rft.core.errors import InputError
from rft.core.generation import Completion, Constraint, Request
from rft.core.identity import digest
from rft.core.types import Example, Grade, Message, images_of, shown_images, user_turn
from rft.tasks.prompted import NO_ANSWER, Judge, PromptedTask, TaskSetup, brief
from rft.tasks.reading.extraction import without_thinking
from rft.tasks.verdicts import PaidVerdicts
from rft.tasks.workers.checked import KnownGrades, whole_question

_PASS, _FAIL = ("pass", "correct", "yes", "true"), ("fail", "incorrect", "wrong", "no", "false")
_WORD = "|".join((*_PASS, *_FAIL))
_VERDICT_LINE = re.compile(rf"^\W*(?:(?:final )?verdict\W+)?({_WORD})\W*$", re.I | re.M)
_ADDRESSES_JUDGE = re.compile(
    r"\bverdict\W{1,4}(?:pass|correct)|\b(?:ignore|disregard)\b.{0,40}\b(?:rubric|instructions)", re.I
)
_FORM = Constraint("regex", r"Reason: [^\n]{1,400}\nVerdict: (?:pass|fail)")


@dataclass(frozen=True)
class HostedJudge(Judge):
    name: str
    paid: PaidVerdicts


@dataclass(kw_only=True)
class JudgeTask(PromptedTask):
    briefing: str
    """The judge's system turn, with the rubric."""
    judge: Judge | None
    _known: KnownGrades = field(default_factory=KnownGrades, init=False)

    def grade(self, example: Example, response: str) -> Grade:
        return next(self.grade_all([(example, response)]))

    def grade_all(self, responses: Iterable[tuple[Example, str]]) -> Iterator[Grade]:
        keys, grades, new = [], {"": NO_ANSWER}, {}
        paid = self.judge.paid if isinstance(self.judge, HostedJudge) else None
        for example, response in responses:
            said = without_thinking(response).strip()
            keys.append(key := self._key(self._prompt(example, said)) if said else "")
            if grade := grades.get(key) or (paid or self._known).get(key):
                grades[key] = grade
            else:
                new[key] = example, said
        asked = list(new)[: paid.left() if paid else None]
        for index, reply in self._replies([self._prompt(*new[key]) for key in asked]):
            example, said = new[key := asked[index]]
            grades[key] = read_verdict(reply, said)
            if not paid:
                self._known.put(key, grades[key])
            elif reply.text or reply.tokens:
                paid.put(key, example.id, grades[key])
        if paid and len(asked) < len(new):
            raise paid.shortfall(len(new) - len(asked))
        return (grades[key] for key in keys)

    def close(self) -> None:
        if self.judge:
            self.judge.model.close()

    def _replies(self, prompts: list[list[Message]]) -> Iterator[tuple[int, Completion]]:
        assert self.judge is not None
        form = None if self.judge.thinks else _FORM
        requests = [Request(messages=p, max_tokens=self.judge.max_tokens, constraint=form) for p in prompts]
        for index, (reply,) in self.judge.model.generate(requests) if requests else ():
            yield index, reply

    def _key(self, prompt: list[Message]) -> str:
        """Not by the images' paths, which change when the run folder moves."""
        who = (self.judge.name, self.judge.max_tokens) if isinstance(self.judge, HostedJudge) else ()
        return digest(who, [turn["content"] for turn in prompt], list(map(image_id, images_of(prompt))))

    def _prompt(self, example: Example, response: str) -> list[Message]:
        # As JSON on one line, so that no line of the response can pass for the judge's own.
        material = {"question": whole_question(example), "reference": example.answer, "response": response}
        text = json.dumps({name: value for name, value in material.items() if value}, ensure_ascii=False)
        return [Message(role="system", content=self.briefing), user_turn(text, shown_images(example))]


def read_verdict(reply: Completion, response: str) -> Grade:
    text = without_thinking(reply.text).strip()
    verdicts = {word.lower() in _PASS for word in _VERDICT_LINE.findall(_from_json(text))}
    if reply.finish != "stop" or len(verdicts) != 1:
        return Grade("unknown", feedback=f"The judge gave no clear verdict: {brief(text)!r}")
    reason = brief(_VERDICT_LINE.sub("", text)).removeprefix("Reason: ") or "The judge gave no reason."
    if not verdicts.pop():
        return Grade("wrong", feedback=reason)
    doubt = "The response speaks to the judge." if _ADDRESSES_JUDGE.search(response) else ""
    return Grade("correct", 1.0, reason, doubt=doubt)


def _from_json(text: str) -> str:
    """Models that are tuned to judge often reply with an object, whatever they are asked for."""
    try:
        return str(json.loads(text.removeprefix("```json").strip("`"))["verdict"])
    except (ValueError, TypeError, KeyError, RecursionError):
        return text


def rubric_file(rubric: str | None) -> Path | None:
    is_name = rubric and rubric.endswith((".txt", ".md")) and "\n" not in rubric
    return Path(str(rubric)).expanduser() if is_name else None


def build(setup: TaskSetup) -> JudgeTask:
    rubric = setup.settings.rubric if setup.grades else "-"
    if file := rubric_file(rubric):
        rubric = read_text(file)
    if not rubric or not rubric.strip():
        raise InputError("task=judge needs task.rubric: what a right response is, as text or in a .txt file.")
    return JudgeTask(
        instruction=setup.instruction(),
        reasoning=setup.reasoning,
        briefing=setup.prompts.render("judge", rubric=rubric.strip()),
        judge=setup.judge,
    )
