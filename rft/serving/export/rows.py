"""A run's rounds as rows of training data. Where there is no row, a text says why."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace

from rft.core.config.schema import Config
from rft.core.prompts import Prompts
from rft.core.trace_format import Trace, parts_of
from rft.core.types import (
    Attempt,
    Demonstration,
    Example,
    Grade,
    Message,
    Reflection,
    shown_images,
    user_turn,
)
from rft.data.splits import Splits
from rft.method.reflection import SHOWN_ATTEMPTS, screen
from rft.method.sampling import by_problem, failures
from rft.method.traces import round_traces
from rft.models.generation.chat import ChatFormat
from rft.runs.store.answer_settings import AnswerSettings
from rft.runs.store.corrected import corrections_of
from rft.runs.store.feedback import Feedback
from rft.runs.store.folder import RoundFolder, RunFolder
from rft.runs.store.manifest import stored_plan
from rft.runs.store.trust import refuse_strange_code
from rft.serving.export.curation import Row
from rft.tasks.protocol import Task
from rft.tasks.reading.extraction import without_thinking

FEEDBACK = "feedback"
"""The kind of a row that a user's correction made."""
PRACTICE = "practice"
"""And of one whose problem was made up."""
_UNSEEN = re.compile(r"\bgraders?\b", re.I)


@dataclass(frozen=True)
class Rounds:
    run: RunFolder
    config: Config
    splits: Splits

    def pairs(self) -> Iterator[Row | str]:
        prepare = self._prepare() if self.run.feedback.path.exists() else list
        for example, feedback, prompt, right in self._corrections():
            turns = {
                "prompt": prompt,
                "chosen": prepare(_said(right)),
                "rejected": prepare(_said(feedback.response)),
            }
            yield Row(example=example, kind=FEEDBACK, chats=turns, columns={"source": "worked", "round": 0})
        problems = {one.id: one for one in (*self.splits.eval, *self.splits.validation, *self.splits.train)}
        problems |= {one.id: one.example() for one in self.run.all_practice()}
        for number, files in self._latest_first():
            error_types = {one.example_id: one.error_type for one in files.reflections}
            error_types |= {one.id: PRACTICE for one in files.practice}
            for pair in files.pairs:
                if pair.example_id not in problems:
                    yield "unknown_problem"
                elif not pair.chosen[0]["content"].strip():
                    yield "empty"
                elif pair.chosen == pair.rejected:
                    yield "same_answers"
                else:
                    kwargs = pair.chat_template_kwargs
                    yield Row(
                        example=problems[pair.example_id],
                        kind=error_types.get(pair.example_id, ""),
                        chats={"prompt": pair.prompt, "chosen": pair.chosen, "rejected": pair.rejected},
                        columns={"source": pair.source, "round": number}
                        | ({"chat_template_kwargs": kwargs} if kwargs else {}),
                    )

    def practice(self) -> Iterator[Row | str]:
        """What an earlier run handed on has round 0, as the start's has."""
        prepare = self._prepare()
        builder = AnswerSettings.of(self.run, self.config).problems().prompt_builder
        made = [(number, files.practice) for number, files in self._latest_first(with_start=True)]
        for number, practice in (*made, (0, self.run.earlier_practice)):
            for one in practice:
                example = one.example()
                yield Row(
                    example=example,
                    kind=one.source,
                    chats={
                        "prompt": prepare(builder.bare(example)),
                        "completion": prepare(_said(one.response)),
                    },
                    columns={"source": one.source, "round": number},
                )

    def traces(self) -> Iterator[Row | str]:
        config, recipe = self.config, AnswerSettings.of(self.run, self.config)
        refuse_strange_code(self.run, config, only="task.")
        task = replace(recipe.stored_task(config.task), instruction=recipe.instruction)
        prepare = self._prepare()
        check = Prompts(stored=recipe.prompts).render("trace_corrected", lesson="")
        for example, feedback, prompt, right in self._corrections():
            said = _said(str(Trace(without_thinking(feedback.response), check, right)))
            columns = {"kind": "corrected", "round": 0}
            yield Row(
                example=example,
                kind=FEEDBACK,
                chats={"prompt": prompt, "completion": prepare(said)},
                columns=columns,
            )
        with recipe.graded(replace(config, task=task), self.splits) as problems:
            for number, files in self._latest_first():
                examples = problems.of_round(number, config.sampling.max_problems, config.seed)
                by_id = {example.id: example for example in examples}
                for trace in round_traces(files, examples, problems, stored_plan(self.run).gold):
                    if not isinstance(trace, str):
                        trace = _without_own_thinking(trace, by_id[trace.example_id], problems.task)
                    if isinstance(trace, str):
                        yield trace
                    else:
                        yield Row(
                            example=by_id[trace.example_id],
                            kind=trace.kind,
                            chats={"prompt": prepare(trace.prompt), "completion": prepare(trace.completion)},
                            columns={"kind": trace.kind, "round": number},
                        )

    def instructions(self) -> Iterator[Row | str]:
        task, train = AnswerSettings.of(self.run, self.config).asking_task(), self.splits.train
        prepare = self._prepare()
        for example, feedback, _, _ in self._corrections():
            if feedback.lesson:
                wrong = Attempt(example_id=example.id, response=feedback.response, grade=Grade("wrong"))
                turns = prepare([_asking_for_review(example, [wrong], task), *_said(feedback.lesson)])
                yield _instruction(example, FEEDBACK, turns, error_type="other", round=0)
        for number, files in self._latest_first(with_start=True):
            streams = by_problem(train, files.attempts), by_problem(train, files.reflections)
            for example, attempts, reflections in zip(train, *streams, strict=True):
                for reflection in reflections:
                    if flaw := _flaw(example, reflection):
                        yield flaw
                        continue
                    asked = _asking_for_review(example, failures(attempts), task)
                    turns, kind = prepare([asked, *_said(_review(reflection))]), reflection.error_type
                    yield _instruction(example, kind, turns, error_type=kind, round=number)

    def _corrections(self) -> Iterator[tuple[Example, Feedback, list[Message], str]]:
        """Users' corrections of an answer that they saw, each with its prompt and the right response."""
        if seen := [(example, one) for example, one in corrections_of(self.run) if one.response]:
            recipe, prepare = AnswerSettings.of(self.run, self.config), self._prepare()
            builder = recipe.problems().prompt_builder
            for example, feedback in seen:
                right = recipe.asking_task([example]).gold(example)
                if right != feedback.response and not feedback.correct:
                    yield example, feedback, prepare(builder.bare(example)), right

    def _latest_first(self, with_start: bool = False) -> Iterator[tuple[int, RoundFolder]]:
        """A stage that has not finished reads as empty, so a run that was stopped gives what it has."""
        numbers = range(0 if with_start else 1, self.run.rounds_begun() + 1)
        return ((number, self.run.round(number)) for number in reversed(numbers))

    def _prepare(self) -> Callable[[Sequence[Message]], list[Message]]:
        """A control token in a sampled text would crash a trainer at some random step."""
        refuse_strange_code(self.run, self.config, only="model.")
        return ChatFormat(self.config.model).prepare if self.config.model.name else list


def _said(text: str) -> list[Message]:
    return [Message(role="assistant", content=text)]


def _instruction(example: Example, kind: str, turns: list[Message], **columns: str | int) -> Row:
    texts = {"instruction": turns[0]["content"], "response": turns[1]["content"]}
    return Row(example=example, kind=kind, chats={"messages": turns}, columns=texts | columns)


def _without_own_thinking(trace: Demonstration, example: Example, task: Task) -> Demonstration | str:
    """A thinking model's answers hold `<think>`, which would lie inside the trace's own tags."""
    parts = parts_of(trace.completion[0]["content"])
    if parts is None or not all(texts := list(map(without_thinking, astuple(parts)))):
        return "empty"
    plain = Trace(*texts)
    if plain != parts and not task.grade(example, str(plain)).correct:
        return "grader_refuses_trace"
    return replace(trace, completion=_said(str(plain)))


def _flaw(example: Example, reflection: Reflection) -> str | None:
    if _UNSEEN.search(_review(reflection)) and not _UNSEEN.search(example.question):
        return "cites_grader"
    return reflection.screened or screen(reflection.text or reflection.lesson, (), cut_off=False)


def _asking_for_review(example: Example, failed: list[Attempt], task: Task) -> Message:
    """With the correct answer, which the reflector knew: a reply that knew it unprompted would be made up."""
    lines = [
        *([f"Task: {task.instruction}"] if task.instruction else []),
        *(f"{turn['role']}: {turn['content']}" for turn in example.context),
        f"Problem: {task.ask(example)}",
        f"Correct answer: {task.gold(example) if example.solution else example.answer}",
        *(f"Wrong attempt {n}: {one.response.strip()}" for n, one in enumerate(failed[:SHOWN_ATTEMPTS], 1)),
        "\nThink through what went wrong, and say how to avoid such a mistake.",
    ]
    return user_turn("\n".join(lines), shown_images(example))


def _review(reflection: Reflection) -> str:
    lines = [reflection.text]
    if reflection.first_wrong_step:
        lines.append(f"First wrong step: {reflection.first_wrong_step}")
    if reflection.lesson != reflection.text:
        lines.append(f"Lesson: {reflection.lesson}")
    return "\n".join(lines).strip()
