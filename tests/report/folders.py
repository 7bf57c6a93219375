"""Folders with known results, written from records, and a way to read a page back."""

import dataclasses
import json
import math
from html.parser import HTMLParser

import yaml

from rft.core.config.schema import Config
from rft.core.generation import Decoding
from rft.core.results import Fixes, RoundResult, RunSummary, TrainingResult
from rft.core.types import Attempt, Example, Grade, Lesson, Reflection
from rft.memory.memory import Memory
from rft.models.checkpoint import CheckpointFolder
from rft.runs.advice import recommend
from rft.runs.planning.plan import Plan
from rft.runs.results.evaluation import compare, measure, slices
from rft.runs.store.folder import RunFolder
from rft.runs.sweeps.plan import Job, Sweep
from rft.tasks.presentation import Presentation
from tests.memory.embedders import WordEmbedder

PLAN = Plan(
    checker_only=False,
    schedule="one_retry",
    repairs=False,
    reuses=False,
    starts_from_answers=False,
    answer_epochs=1,
    form=None,
    decoding=Decoding(),
    temperature=0.8,
    attempt_tokens=16,
    answer_tokens=16,
    presentation=Presentation(k=2),
    gold=True,
    truncated=True,
    sampled_in_4bit=False,
)
TOPICS = {"card": "plastic chip visa wallet", "loan": "borrow interest debt mortgage"}
ARMS = {"base": range(10), "memory": range(2, 31), "dpo": range(3, 24), "dpo+memory": range(1, 32)}
"""Which of the 40 held-out problems each gets right."""


def problem(name, number, text="", images=()):
    label = list(TOPICS)[number % 2]
    return Example(
        id=f"{name}{number}",
        question=f"{TOPICS[label]} {name}{number}{text}",
        images=tuple(images[number % len(images) :][:1]) if images else (),
        answer=label + text,
        origin=f"{name}.csv:{number}{text}",
    )


def answer(example, right, text="", failure="wrong", lesson_ids=()):
    response = example.answer if right else f"no idea about {example.id}{text}"
    grade = Grade("correct" if right else failure, float(right), f"feedback{text}")
    return Attempt(example_id=example.id, response=response, grade=grade, lesson_ids=lesson_ids)


def write_run(path, arms=ARMS, *, text="", images=(), held_out=range(40), lessons=8, failure="wrong"):
    """Two rounds. All training problems fail in the first, and only those about loans in the second.

    `text` is added to all that a user or a model wrote.
    """
    run, config = RunFolder(path), dataclasses.asdict(Config())
    config["model"]["name"] += text
    config["data"]["train"] = f"rows.csv{text}"
    config["backend"] |= {"url": "http://private.invalid/v1", "args": ["--api-key", "sesame"]}
    manifest = {"format": 2, "id": "run", "versions": {"rft": "0.1.0"}, "model_revision": None}
    manifest |= {name: [] for name in ("started_in", "grader", "faulty_templates", "system", "tools")}
    manifest |= {"fingerprints": {}, "prompts": {}, "users_instruction": None}
    run.manifest.write(manifest | {"instruction": "", "lessons_template": ""})
    run.config.write_text(yaml.safe_dump(config))
    train = [problem("train", number, text, images) for number in range(lessons)]
    examples = [problem("held", number, text, images) for number in held_out]
    run.split("eval").write(examples)
    run.split("train").write(train or examples)
    run.plan.write(PLAN)
    stored = _remember(run, train, text) if train else []

    answers = {
        arm: [
            answer(one, number in right, text, failure, tuple(stored[number % 2 :][:2]) * ("memory" in arm))
            for number, one in zip(held_out, examples, strict=True)
        ]
        for arm, right in arms.items()
    }
    for arm, own in answers.items():
        run.arm(arm).write(own)
    scores = {arm: measure(examples, own, None) for arm, own in answers.items()}
    rounds = [_round(run, number, train, scores, text) for number in (1, 2)]
    row = {"origin": text, "question": text, "answer": text, "model_answer": text, "times": 3, "attempts": 4}
    run.mislabelled.write([row] if text else [])
    run.data_notes.write_text(f"a note{text}\n", errors="backslashreplace")
    gains = {arm: compare(answers["base"], own) for arm, own in answers.items() if arm != "base"}
    summary = RunSummary(
        run_dir=str(path),
        eval=scores,
        against_base=gains,
        validation=scores,
        recommended=recommend(scores, gains).arm,
        best_round=2,
        rounds=rounds,
        lessons=lessons,
        possibly_mislabelled=int(bool(text)),
        seconds={"sample": 12.5, "train": 4000},
        tokens={"sample": 1234},
        by_label=slices([one.answer for one in examples], answers),
    )
    run.summary.write(summary)
    return run


def write_sweep(path, jobs):
    """`jobs` are a setting and the arguments of `write_run` each; None for one that never started."""
    sweep, plan = Sweep(path), []
    for number, (setting, arguments) in enumerate(jobs):
        seed = int(dict(one.split("=", 1) for one in setting).get("seed", 0))
        plan.append(Job(number=number, setting=setting, config=dataclasses.asdict(Config(seed=seed))))
        if arguments is not None:
            write_run(sweep.job(number).path, lessons=0, **arguments)
    sweep.path.mkdir(exist_ok=True)
    sweep.record(plan)
    return sweep


def _remember(run, train, text):
    lessons = (
        Lesson(
            id=f"lesson-{one.id}",
            lesson=f"Advice number{number}{text}",
            question=one.question,
            images=one.images,
            answer=one.answer,
            wrong_answer=f"a guess{text}",
            reflection=f"It was hasty{text}",
            error_type=("format", "logic")[number % 2] + text,
            round=1,
            sources=one.source_keys,
        )
        for number, one in enumerate(train)
    )
    return [one.id for one in Memory.open(run.memory, create=True, embedder=WordEmbedder()).add(lessons)]


def _round(run, number, train, scores, text):
    files, failed = run.round(number), train if number == 1 else train[1::2]
    ids = {one.id for one in failed}
    files.attempts.write(answer(one, one.id not in ids) for one in train)
    files.retries.write(answer(one, False) for one in failed)
    if train:
        files.reflections.write(
            Reflection(
                example_id=one.id,
                wrong_answer="",
                error_type=("format" if "visa" in one.question else "logic") + text,
            )
            for one in failed
        )
    steps = [
        {"loss": 1 / (number * step), "rewards/margins": math.log(step), "logps/chosen": -3 / step}
        for step in range(1, 21)
    ]
    log = TrainingResult(pairs=len(failed), learning_rate=5e-4, packed=True, steps=steps)
    CheckpointFolder(files.checkpoint).log.write(log)
    result = RoundResult(
        round=number,
        problems=len(train),
        samples=len(train),
        verdicts={"wrong": len(failed), "correct": len(train) - len(failed)},
        unsolved=len(failed),
        solved_on_retry=len(failed) // 2,
        solved_on_resampling=0,
        reflections=len(failed),
        screened={},
        pairs={"own": 0, "lesson": len(failed) // 2, "reflection": 0, "gold": len(failed) // 2},
        dropped={},
        chosen_tokens=2,
        rejected_tokens=5,
        trained_pairs=len(failed),
        validation={arm: score for arm, score in scores.items() if number == 1 or "dpo" in arm},
        by_error_type={"logic": Fixes(unsolved=4, solved_on_retry=3, solved_on_resampling=1)},
    )
    files.result.write(result)
    return result


class Page(HTMLParser):
    """`text` is what shows without the script, `rows` are the tables' rows, and `data` is the script's."""

    def __init__(self, path):
        super().__init__()
        self.source = path.read_text(encoding="utf-8")
        self.elements, self.data, self._pieces = [], None, []
        self.feed(self.source)
        whole = "".join(self._pieces)
        self.text = " ".join(whole.replace("\0", " ").split())
        self.rows = [" ".join(row.split()) for row in whole.split("\0")[1::2]]

    def row(self, start):
        return next(row for row in self.rows if row.startswith(start))

    def links(self):
        return [attributes["href"] for tag, attributes in self.elements if tag == "a"]

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._pieces.append("\0" if tag == "tr" else " " if tag in ("td", "th") else "")

    def handle_endtag(self, tag):
        self._pieces.append("\0" if tag == "tr" else "")

    def handle_data(self, data):
        tag, attributes = self.elements[-1] if self.elements else ("", {})
        if attributes.get("id") == "data" and data.strip():
            self.data = json.loads(data)
        elif tag not in ("script", "style", "title"):
            self._pieces.append(data)
