"""What the model is asked about an answer. No prompt here holds the correct answer, or a grader's words.

Every question is one more turn after the problem and the answer, so a back end encodes those once for all the
questions of a call. Each is asked apart: no reply sees another, except that a hint names the blamed step.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rft.core.config.schema import WITH_THE_CHECK, Config
from rft.core.generation import Completion, Request
from rft.core.identity import derive_seed, digest
from rft.core.types import Attempt, Case, Example, Message, user_turn
from rft.diagnosis.models import Models
from rft.diagnosis.reading import as_shown, read_step, read_verdict, split_steps, without_step_numbers
from rft.method.answering.answerer import Answerer
from rft.method.sampling import Draw, Sampler, Tick, trusted
from rft.runs.diagnoses.records import Answer, Reply
from rft.tasks.presentation import Presentation, PromptBuilder

Replies = Mapping[tuple[str, str, int], Reply]
"""By answer, condition and round."""


@dataclass(frozen=True)
class _Question:
    answer: Answer
    condition: str
    request: Request
    round: int = 1


@dataclass(frozen=True)
class Examiner:
    config: Config
    models: Models
    prompt_builder: PromptBuilder
    problems: Sequence[Example]
    conditions: Sequence[str]

    def first_answers(self, rows: Sequence[int], tick: Tick) -> list[Answer]:
        task, temperature = self.prompt_builder.task, self.config.diagnose.temperature
        sampler = Sampler(
            policy=self.models.subject,
            task=task,
            max_tokens=self.models.answer_tokens,
            temperature=temperature,
            top_p=self.config.sampling.top_p if temperature else 1,
            seed=derive_seed(self.config.seed, "first"),
        )
        asked = (self.problems[row] for row in rows)
        draws = [Draw(example=one, messages=self.prompt_builder.bare(one)) for one in asked]
        return [
            Answer(
                id=attempt.example_id,
                row=row,
                response=attempt.response,
                steps=split_steps(attempt.response) if task.reasoning else (),
                verdict=attempt.grade.verdict,
            )
            for row, attempt in zip(rows, sampler.run(draws, tick), strict=True)
        ]

    def opening(
        self, cases: Mapping[str, Sequence[Case]], shown: Presentation, answers: Sequence[Answer], tick: Tick
    ) -> list[Reply]:
        """All that needs no earlier reply. `cases` are by problem."""

        def questions(answer: Answer) -> Iterator[_Question]:
            example = self.problems[answer.row]
            yield self._short(answer, "detect")
            yield self._revision(answer, "check_again")
            if answer.steps:
                yield self._short(answer, "locate")
            if answer.steps and answer.mistake_step:
                yield self._revision(answer, "true_hint", step=answer.mistake_step)
            if own := cases.get(example.id):
                yield self._revision(answer, "lessons", self.prompt_builder.with_cases(example, own, shown))
            control = self._request(
                self.prompt_builder.bare(example),
                self.config.sampling.plain_temperature,
                answer.id,
                "resample",
            )
            yield _Question(answer, "resample", control)

        wanted = [one for answer in answers for one in questions(answer) if one.condition in self.conditions]
        return self._ask(answers, wanted, {}, tick)

    def follow_up(self, earlier: Replies, round: int, answers: Sequence[Answer], tick: Tick) -> list[Reply]:
        """A later round of revision; with the second, the model's own hint."""
        questions, known = [], {}
        for answer in answers:
            blamed = earlier.get((answer.id, "locate", 1))
            if round == 2 and "own_hint" in self.conditions and blamed and blamed.reading.isdigit():
                questions.append(self._revision(answer, "own_hint", step=int(blamed.reading)))
                if hinted := earlier.get((answer.id, "true_hint", 1)):
                    known[_key(self._revision(answer, "true_hint", step=answer.mistake_step))] = hinted
            if "check_again" in self.conditions and round <= self.config.diagnose.rounds:
                standing = answer
                for number in range(1, round):
                    reply = earlier[answer.id, "check_again", number]
                    known[_key(self._revision(standing, "check_again", round=number))] = reply
                    if reply.reading in ("correct", "wrong"):
                        steps = split_steps(reply.text) if answer.steps else ()
                        standing = replace(answer, response=reply.text, steps=steps)
                questions.append(self._revision(standing, "check_again", round=round))
        return self._ask(answers, questions, known, tick)

    def after_check(self, answerer: Answerer, answers: Sequence[Answer], tick: Tick) -> list[Reply]:
        """One more response where the check objects, with its feedback and without. It must pass to count."""
        drafts, questions = {}, []
        for answer in answers:
            example = self.problems[answer.row]
            bare = self.prompt_builder.bare(example)
            first = self._request(bare, self.config.diagnose.temperature, answer.id, "feedback")
            draft = drafts[answer.id] = answerer.draft(example, first, Completion(answer.response))
            if draft.is_objected_to:
                afresh = self._request(bare, self.config.sampling.plain_temperature, answer.id, "filtered")
                questions += [_Question(answer, "feedback", answerer.told(draft))]
                questions += [_Question(answer, "filtered", afresh)]
        wanted = [one for one in questions if one.condition in self.conditions]
        replies = {(one.answer_id, one.condition): one for one in self._ask(answers, wanted, {}, tick)}

        def standing(answer: Answer, condition: str) -> Reply:
            draft, unasked = (
                drafts[answer.id],
                Reply(answer_id=answer.id, condition=condition, text="", reading=""),
            )
            reply = replies.get((answer.id, condition), unasked)
            is_whole = reply.reading in ("correct", "wrong")
            if is_whole and answerer.draft(draft.example, draft.request, Completion(reply.text)).check.passed:
                return reply
            return replace(reply, reading=answer.verdict)

        return [standing(one, name) for one in answers for name in WITH_THE_CHECK if name in self.conditions]

    def _short(self, answer: Answer, condition: str) -> _Question:
        text = self.prompt_builder.prompts.render(f"diagnose_{condition}")
        return _Question(
            answer,
            condition,
            Request(messages=self._turns(answer, text), max_tokens=self.models.reply_tokens),
        )

    def _revision(
        self,
        answer: Answer,
        condition: str,
        problem: list[Message] | None = None,
        step: int | None = None,
        round: int = 1,
    ) -> _Question:
        text = self.prompt_builder.prompts.render("diagnose_revise", step=step)
        request = self._request(
            self._turns(answer, text, problem), self.config.diagnose.temperature, answer.id, condition, round
        )
        return _Question(answer, condition, request, round)

    def _turns(self, answer: Answer, question: str, problem: list[Message] | None = None) -> list[Message]:
        own_turn = Message(role="assistant", content=as_shown(answer.response, answer.steps))
        return [
            *(problem or self.prompt_builder.bare(self.problems[answer.row])),
            own_turn,
            user_turn(question),
        ]

    def _request(self, messages: list[Message], temperature: float, *purpose: object) -> Request:
        return Request(
            messages=messages,
            max_tokens=self.models.answer_tokens,
            temperature=temperature,
            top_p=self.config.sampling.top_p if temperature else 1,
            seed=derive_seed(self.config.seed, *purpose) if temperature else 0,
        )

    def _ask(
        self, answers: Sequence[Answer], questions: list[_Question], known: Mapping[str, Reply], tick: Tick
    ) -> list[Reply]:
        """A request that was made before, seed and all, is not made again."""
        replies = {
            index: replace(known[key], condition=one.condition, round=one.round, tokens=0, prompt_tokens=0)
            for index, one in enumerate(questions)
            if (key := _key(one)) in known
        }
        new = [index for index in range(len(questions)) if index not in replies]
        last_of_answer = set({questions[index].answer.id: index for index in new}.values())
        for _ in range(len(answers) - len(last_of_answer)):
            tick()
        graded: list[Attempt] = []
        for position, (completion,) in (
            self.models.subject.generate([questions[i].request for i in new]) if new else ()
        ):
            question = questions[new[position]]
            replies[new[position]] = Reply(
                answer_id=question.answer.id,
                condition=question.condition,
                round=question.round,
                text=completion.text,
                reading=self._read(question, completion, graded),
                tokens=completion.tokens,
                prompt_tokens=completion.prompt_tokens,
            )
            if new[position] in last_of_answer:
                tick()
        trusted(graded)
        return [replies[index] for index in range(len(questions))]

    def _read(self, question: _Question, completion: Completion, graded: list[Attempt]) -> str:
        if question.condition == "detect":
            return read_verdict(completion.text)
        if question.condition == "locate":
            return read_step(completion.text, question.answer.steps)
        if completion.finish != "stop":
            return "truncated" if completion.finish == "length" else "unknown"
        example = self.problems[question.answer.row]
        text = completion.text
        if question.answer.steps and "step" not in example.answer.lower():
            text = without_step_numbers(text)
        graded.append(
            Attempt(example_id=example.id, response=text, grade=self.prompt_builder.task.grade(example, text))
        )
        return graded[-1].grade.verdict


def _key(question: _Question) -> str:
    return digest(question.answer.id, question.request.messages, question.request.seed)
