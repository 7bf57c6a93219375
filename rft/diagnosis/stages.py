"""A diagnosis from top to bottom. A stage whose file exists is done, so resuming is starting."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rft.core.config.schema import Config
from rft.core.disk.files import RecordStream
from rft.core.errors import InputError
from rft.core.progress import Progress
from rft.core.terminal import tallied
from rft.core.types import Attempt, Retrieval
from rft.diagnosis.examiner import Examiner
from rft.diagnosis.figures import Readings, count_slips, first_slip
from rft.diagnosis.inputs import DiagnosisInputs, choose, data_source
from rft.diagnosis.judge import error_types
from rft.diagnosis.models import Models
from rft.memory.memory import Memory
from rft.method.answering.answerer import Answerer
from rft.method.answering.objections import Objector
from rft.method.batches import Item, Record, fill
from rft.method.retrieval import Retriever
from rft.method.sampling import Tick, trusted
from rft.runs.diagnoses.folder import DiagnosisFolder
from rft.runs.diagnoses.records import Answer, Diagnosis, ErrorTypes, Reply
from rft.runs.planning.problems import Problems
from rft.runs.planning.settling import as_set
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_plan
from rft.tasks.presentation import Presentation

# How much work a crash can cost. An answer makes up to six requests, and a server needs many to stay busy.
_ANSWERS_PER_PART = {"transformers": 64, "vllm": 1024, "server": 256}


@dataclass(frozen=True, kw_only=True)
class Stages:
    config: Config
    conditions: tuple[str, ...]
    inputs: DiagnosisInputs
    problems: Problems
    models: Models
    memory: Path | None
    folder: DiagnosisFolder
    progress: Progress

    def run(self) -> Diagnosis:
        folder, shown, builder = self.folder, self._presentation(), self.problems.prompt_builder
        examiner = Examiner(self.config, self.models, builder, self.problems.splits.eval, self.conditions)
        if self.inputs.given:
            self._fill("grade", folder.answers, self.inputs.given, self._grade)
        else:
            self._fill("answer", folder.answers, range(len(examiner.problems)), examiner.first_answers)
        answers = self._choose()

        if self.memory and "lessons" in self.conditions:
            rows = list({examiner.problems[answer.row].id: answer.row for answer in answers}.values())
            retrieve = partial(self._retrieve, self.models.retriever(self.memory), shown)
            self._fill("retrieve", folder.retrieved, rows, retrieve)
        cases = {found.example_id: found.cases for found in folder.retrieved}

        replies = self._fill(
            "examine", folder.replies("round-001"), answers, partial(examiner.opening, cases, shown)
        )
        rounds = self.config.diagnose.rounds if "check_again" in self.conditions else 1
        for number in range(2, max(rounds, 2 if "own_hint" in self.conditions else 1) + 1):
            earlier = {(reply.answer_id, reply.condition, reply.round): reply for reply in replies}
            output = folder.replies(f"round-{number:03d}")
            replies += self._fill(
                f"revise, round {number}", output, answers, partial(examiner.follow_up, earlier, number)
            )
        if "filtered" in self.conditions:
            objector = Objector(Memory.open(self.memory) if self.memory else None, self.problems.parts)
            checked = partial(examiner.after_check, Answerer(self.problems.task, objector))
            replies += self._fill("check", folder.replies("check"), answers, checked)
        return self._sum_up(answers, replies + self._judge(answers))

    def _fill(
        self,
        title: str,
        output: RecordStream[Record],
        items: Sequence[Item],
        work: Callable[[Sequence[Item], Tick], Iterable[Record]],
    ) -> list[Record]:
        size = _ANSWERS_PER_PART[self.models.backend]
        fill(output, lambda: items, work, size=size, progress=self.progress, title=title)
        return list(output)

    def _grade(self, answers: Sequence[Answer], tick: Tick) -> list[Answer]:
        attempts = []
        for answer in answers:
            example = self.problems.splits.eval[answer.row]
            grade = self.problems.task.grade(example, answer.response)
            attempts.append(Attempt(example_id=example.id, response=answer.response, grade=grade))
            tick()
        graded = zip(answers, trusted(attempts), strict=True)
        return [replace(answer, verdict=attempt.grade.verdict) for answer, attempt in graded]

    def _choose(self) -> list[Answer]:
        first, size = list(self.folder.answers), self.config.diagnose.balanced
        answers = choose(first, self.problems.splits.eval, size, self.config.data.seed)
        if not answers:
            counts = tallied(Counter(a.verdict for a in first).items())
            cure = "remove diagnose.balanced" if size else "raise sampling.max_tokens"
            raise InputError(
                f"Nothing is left to examine: the answers in {self.folder.answers.path} are {counts}. "
                f"Check the task, or {cure}, in a new run_dir."
            )
        self.folder.examined.write(answers)
        return answers

    def _presentation(self) -> Presentation:
        """As the run shows its memory, or else with the written lessons. What the user set stands."""
        run = self.config.diagnose.run
        usual = stored_plan(RunFolder(run)).presentation if run else None
        return as_set(usual or Presentation(written=True), self.config)

    def _retrieve(
        self, retriever: Retriever, shown: Presentation, rows: Sequence[int], tick: Tick
    ) -> Iterable[Retrieval]:
        examples = [self.problems.splits.eval[row] for row in rows]
        found = retriever.cases(examples, shown)
        for example, cases in zip(examples, found, strict=True):
            tick()
            yield Retrieval(example_id=example.id, solved=False, cases=cases)

    def _judge(self, answers: Sequence[Answer]) -> list[Reply]:
        models = self.models
        if models.judge is None:
            return []
        if models.judge is not models.subject:
            models.subject.close()  # one model holds the device at a time
        label = partial(error_types, models, self.problems)
        wrong = [answer for answer in answers if not answer.right][: self.config.reflector.most_calls]
        return self._fill("judge", self.folder.replies("judge"), wrong, label)

    def _sum_up(self, answers: Sequence[Answer], replies: Sequence[Reply]) -> Diagnosis:
        config = self.config
        readings = Readings(replies, self.conditions, config.diagnose.rounds)
        wrong = [answer for answer in answers if not answer.right]
        slipped = {answer: first_slip(answer) for answer in answers}
        by_slip = {"slip": [a for a in wrong if slipped[a]], "no slip": [a for a in wrong if not slipped[a]]}
        tokens: Counter[str] = Counter()
        for reply in replies:
            tokens[reply.condition] += reply.tokens
        judge = str(config.reflector.name or config.model.name)
        diagnosis = Diagnosis(
            model=str(config.model.name),
            run=config.diagnose.run,
            task=self.problems.task_name,
            data=data_source(config),
            answers="given" if self.inputs.given else "own",
            conditions=self.conditions,
            first_verdicts=dict(Counter(answer.verdict for answer in self.folder.answers)),
            problems=len({self.problems.splits.eval[answer.row].id for answer in answers}),
            overall=readings.figures(answers),
            error_types=ErrorTypes(judge=judge, figures=readings.by_error_type(wrong))
            if self.models.judge
            else None,
            slips=count_slips(slipped),
            by_slip={name: readings.figures(group) for name, group in by_slip.items() if group},
            tokens=dict(tokens),
        )
        return replace(diagnosis, notes=list(_caveats(diagnosis, config)))


def _caveats(diagnosis: Diagnosis, config: Config) -> Iterable[str]:
    overall, size = diagnosis.overall, config.diagnose.balanced
    examined = overall.wrong + overall.right
    if left := {kind: n for kind, n in diagnosis.first_verdicts.items() if kind not in ("correct", "wrong")}:
        yield f"First answers that are neither right nor wrong are left out: {tallied(left.items())}."
    if size and examined < size - 1:
        yield f"diagnose.balanced is {size}, but there are only {overall.right} of the rarer kind of answer."
    if diagnosis.problems < examined:
        yield "Some answers share a problem, so the intervals are somewhat too narrow."
    for condition, lack in (("own_hint", "blamed step"), ("true_hint", "marked step"), ("lessons", "lesson")):
        if (correction := overall.correction.get(condition)) and correction.not_asked:
            yield f"{condition} was not asked of {correction.not_asked:,} answers, which have no {lack}."
    if "resample" in diagnosis.conditions and diagnosis.answers == "own" and not config.sampling.temperature:
        yield "With sampling.temperature=0, resample only repeats a greedy answer."
