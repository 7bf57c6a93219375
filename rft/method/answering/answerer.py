"""Answer, check, and have one more go where the check objects.

The second go is one batch: a choice among the task's mends if it has any, or else a few fresh samples. The
budget is in tokens and not in seconds, so that a busy machine changes no answer. A query that finds nothing
is mended but never sampled again, since asking until something is found would drop a condition.

A model that has had reflection tuning is held to the memory's lessons too. In place of the samples, it is
told what the check found, and answers once more.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rft.core.generation import Completion, Constraint, Generator, Request
from rft.core.identity import derive_seed
from rft.core.types import Check, CheckVerdict, Example, Message, user_turn
from rft.method.answering.objections import Objector
from rft.tasks.inspection import inspect_response
from rft.tasks.protocol import Inspectable, Task
from rft.tasks.short.forms import any_of

TOO_LONG = "The prompt is longer than the model's context."
CUT_OFF = "The response ran on to the token limit."

# In characters. More makes a grammar too large to compile.
_LONGEST_CHOICE = 8000
FURTHER_TRIES, _TEMPERATURE = 3, 0.8
# A second go may be a little longer than the first.
_GROWTH, _SPARE_TOKENS = 1.25, 8


@dataclass(frozen=True)
class Draft:
    """A response with its check."""

    example: Example
    request: Request
    completion: Completion
    check: Check
    first: "Draft | None" = None
    """The one whose place it has taken."""
    tokens: int = 0
    """Generated in all, if there was more than one response."""
    was_told: bool = False
    """Whether it answers the first one's feedback."""

    @property
    def log_likelihood(self) -> float | None:
        """Of the first response, which the model wrote of its own accord."""
        return (self.first or self).completion.log_likelihood

    @property
    def is_objected_to(self) -> bool:
        """Finding nothing may be the truth."""
        return self.check.verdict in ("doubtful", "failed")


@dataclass(frozen=True)
class Answerer:
    """A caller that cannot wait for a generator takes the steps of `answer_all` one by one."""

    task: Task
    objector: Objector | None = None
    """For a model that is to be told what the check found."""

    @property
    def may_revise(self) -> bool:
        """If so, no part of a response may be shown before its check."""
        return isinstance(self.task, Inspectable)

    def answer_all(
        self,
        generator: Generator,
        asked: Sequence[tuple[Example, Request]],
        tick: Callable[[], None] = lambda: None,
    ) -> list[Draft]:
        checked = {}
        for index, (completion,) in generator.generate([one for _, one in asked]) if asked else ():
            checked[index] = self.draft(*asked[index], completion)
            tick()
        drafts = [checked[index] for index in range(len(asked))]
        wanted = list(map(self.second_go, drafts))
        requests = [request for own in wanted for request in own]
        done = dict(generator.generate(requests)) if requests else {}
        written = (done[index][0] for index in range(len(requests)))
        return [self.best(one, [next(written) for _ in own]) for one, own in zip(drafts, wanted, strict=True)]

    def draft(self, example: Example, request: Request, completion: Completion) -> Draft:
        if completion.finish == "overflow":
            return Draft(example, request, completion, Check("failed", TOO_LONG))
        check = inspect_response(self.task, example, completion.text, request.constraint)
        if completion.finish == "length":
            # A query that is cut off may run, and lack a condition. Nor can mending make a part whole.
            is_unfit = check.verdict == "failed" or check.rows is not None
            check = Check("failed" if is_unfit else "doubtful", CUT_OFF)
        elif self.objector and (objections := self.objector.objections(example, completion.text)):
            feedback = " ".join([*[check.feedback] * (not check.passed), *objections])
            verdict: CheckVerdict = "failed" if check.verdict == "failed" else "doubtful"
            check = replace(check, verdict=verdict, feedback=feedback, mends=())
        return Draft(example, request, completion, check)

    def told(self, draft: Draft) -> Request:
        """Tuned models have been trained on these very words."""
        said = Message(role="assistant", content=draft.completion.text)
        turns = [*draft.request.messages, said, user_turn(f"{draft.check.feedback} Answer again.")]
        return replace(draft.request, messages=turns)

    def second_go(self, draft: Draft) -> list[Request]:
        """What to ask next, each for one completion."""
        request, check = draft.request, draft.check
        if not self.may_revise or check.passed or draft.completion.finish != "stop":
            return []
        if check.mends:
            # The model picks among them token by token, which costs one answer however many there are.
            choice = replace(request, temperature=0, constraint=Constraint("regex", any_of(check.mends)))
            return [choice] * (len(check.mends) > 1 and sum(map(len, check.mends)) <= _LONGEST_CHOICE)
        if check.verdict == "empty" or check.is_beyond_data:
            return []
        if self.objector:
            return [self.told(draft)]
        room = int(_GROWTH * (draft.completion.tokens or request.max_tokens)) + _SPARE_TOKENS
        again = replace(request, temperature=_TEMPERATURE, max_tokens=min(room, request.max_tokens))
        question = request.messages[-1]["content"]
        return [replace(again, seed=derive_seed(request.seed, question, n)) for n in range(FURTHER_TRIES)]

    def best(self, first: Draft, completions: Sequence[Completion]) -> Draft:
        """`completions` answer the requests of `second_go`."""
        tokens = (
            first.completion.tokens + sum(one.tokens for one in completions)
            if completions or first.check.mends
            else 0
        )
        if mends := first.check.mends:
            # A server may ignore the constraint.
            chosen = {one.text.strip() for one in completions}
            picked = next((one for one in mends if one.strip() in chosen), mends[0])
            completions = [self._rewritten(first, picked)]
        whole = {one.text: one for one in completions if one.finish == "stop"}
        likeliest = sorted(whole.values(), key=lambda one: -(one.log_likelihood or 0))
        others = [self.draft(first.example, first.request, one) for one in likeliest]
        better = [one for one in others if one.check.passed]
        if first.check.verdict == "failed":
            better += [one for one in others if one.check.verdict != "failed"]
        if not better:
            return replace(first, tokens=tokens)
        return replace(better[0], first=first, tokens=tokens, was_told=bool(self.objector) and not mends)

    @staticmethod
    def _rewritten(first: Draft, text: str) -> Completion:
        written = first.completion
        return Completion(text, prompt_tokens=written.prompt_tokens, reported_tokens=written.tokens)
