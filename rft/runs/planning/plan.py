"""What a run's `auto` and unset keys come to. It is settled before a model loads, stored, and kept to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from rft.core.generation import Constraint, Decoding
from rft.tasks.presentation import Presentation


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Keys that may change on resuming, such as `rounds` and `backend`, stay outside it."""

    checker_only: bool
    """The data gives the grader something to compare with, and the model no response to imitate.

    Only planning and the schedule ask. Other code reads what follows from it."""
    schedule: Literal["one_retry", "waves"]
    repairs: bool
    reuses: bool
    starts_from_answers: bool
    """Whether the first round begins with supervised training on the data's answers."""
    answer_epochs: int
    """Of that start, or of each round of a control that trains on the answers."""
    form: Constraint | None
    """What the policy's decoding keeps to."""
    decoding: Decoding
    """Of measured and served answers."""
    temperature: float
    """Of samples."""
    attempt_tokens: int
    answer_tokens: int
    """More than an attempt's where a response checks itself, and so holds two answers."""
    presentation: Presentation | None
    """None for a method without a memory."""
    gold: bool | Literal["with_solution"]
    """Whether the data's answer may be a pair's chosen side."""
    truncated: bool
    """Whether a cut-off response may be the rejected side."""
    sampled_in_4bit: bool
    practice: int = 0
    """The most made-up problems in a round."""
    recombines: bool = False
    writes_practice: bool = False
    revises: bool = False
    """Whether reflection tuning teaches a second answer to the check's feedback, and no trace in tags."""

    @property
    def audits_answers(self) -> bool:
        """Whether copying the nearest answer is a control, and answers that the model disputes are listed.

        References are no responses to copy, and a model that is wrong in one way throws no doubt on them.
        """
        return not self.checker_only

    @property
    def feedback_overrules(self) -> bool:
        """Whether a user's correction is the row's new answer. Expected rows and tests stand."""
        return not self.checker_only

    @property
    def hands_on_problems(self) -> bool:
        """Whether a run that builds on this one has a use for its problems, beside their replayed pairs."""
        return self.checker_only

    def answering_like(self, run: "Plan") -> "Plan":
        """For other data, on which the arms answer as they did in `run`."""
        return replace(
            self,
            decoding=run.decoding,
            presentation=run.presentation,
            sampled_in_4bit=run.sampled_in_4bit,
            revises=run.revises,
        )

    def lines(self) -> Iterator[str]:
        shortcuts = ", ".join(["repair"] * self.repairs + ["reuse"] * self.reuses)
        answers = self.decoding.temperature
        gold = "chosen where no response is right" + ", if it has a solution" * (self.gold == "with_solution")
        makers = " and ".join(["written"] * self.writes_practice + ["recombined"] * self.recombines)
        rows = {
            "schedule": self.schedule.replace("_", " ") + (f", with {shortcuts}" if shortcuts else ""),
            "start": f"from the answers; epochs: {self.answer_epochs}"
            if self.starts_from_answers
            else "none",
            "samples": f"at temperature {self.temperature:g}, up to {self.attempt_tokens:,} tokens",
            "answers": f"at temperature {answers:g}" if answers else "greedy",
            "decoding": "in the answers' form" if self.form else "free",
            "memory": self.presentation or "none",
            "practice": f"up to {self.practice:,} a round, {makers}" if self.practice else "none",
            "gold": gold if self.gold else "never chosen",
            "cut off": "may be rejected" if self.truncated else "not used",
        }
        yield "\nPlan:"
        yield from (f"  {name:<9}{text}" for name, text in rows.items())
