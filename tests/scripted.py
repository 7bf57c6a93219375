"""Stand-ins for the models, to test the loop's own logic."""

import csv
import json
import random
import re

from rft.core.generation import Completion
from rft.core.results import TrainingResult
from rft.models.checkpoint import CheckpointFolder

REFLECTION = (
    "Reflection: The attempts guess without weighing the wording.\nError type: misreading\n"
    "First wrong step: the guess\nLesson: Weigh every word of the message before choosing."
)
"""General advice, which verifying drops."""
TOPICS = {"card": "plastic chip visa", "loan": "borrow interest debt", "pin": "code digits secret"}


def is_reflection(request):
    return request.messages[0]["content"].startswith("You compare")


def is_for_practice(request):
    """For made-up problems, or for their second answers."""
    return request.messages[0]["content"].startswith("A model has this instruction")


def is_for_reflector(request):
    return is_reflection(request) or is_for_practice(request)


def true_lesson(asked):
    """One that verifying keeps: on the problem's first words, or else advice that names some of them."""
    words = re.findall(r"\w+", asked.partition("\nWrong")[0].removeprefix("Problem:"))
    if missed := re.search(r"^Missed: (.+)", asked, re.M):
        return f'Lesson: "{" ".join(words[:3])}" means {missed[1]}'
    return REFLECTION.replace("the message", " and ".join([*words[:1], *words[-2:]]))


def writes_true_lesson(request, rng):
    return true_lesson(request.messages[-1]["content"])


def copies_nearest_case(request, rng):
    """Knows nothing, but repeats the last worked case."""
    shown = [turn["content"] for turn in request.messages if turn["role"] == "assistant"]
    return shown[-1] if shown else "I cannot tell."


class ScriptedPolicy:
    """Answers by `script(request, rng)`, or by heart where its checkpoint was taught the question."""

    def __init__(self, script, reflect=writes_true_lesson, practise=lambda request, rng: "None."):
        self.script, self.reflect, self.practise = script, reflect, practise
        self.learned = {}
        self.requests = []

    def generate(self, requests):
        self.requests += requests
        for index, request in reversed(list(enumerate(requests))):
            rng = random.Random(request.seed)
            yield index, [self._complete(request, rng) for _ in range(request.n)]

    def stream(self, request, write):
        ((_, (completion,)),) = self.generate([request])
        for character in completion.text:
            write(character)
        return completion

    def _complete(self, request, rng):
        if is_reflection(request):
            reply = self.reflect(request, rng)
        elif is_for_practice(request):
            reply = self.practise(request, rng)
        else:
            reply = self.learned.get(request.messages[-1]["content"]) or self.script(request, rng)
        return reply if isinstance(reply, Completion) else Completion(reply)

    def count_tokens(self, text):
        return len(text.split())

    def use(self, checkpoint):
        self.learned = json.loads((checkpoint / "learned.json").read_text()) if checkpoint else {}

    def release(self):
        pass

    close = release


class MemorisingTrainer:
    """Its checkpoint knows the pairs of its last job, and forgets all before."""

    def __init__(self):
        self.jobs = []

    def trial(self, prompt_length, answer_length):
        self.jobs.append("trial")

    def train(self, job):
        pairs = list(job.pairs if job.demonstrations is None else job.demonstrations)
        self.jobs.append(pairs)
        job.folder.mkdir(parents=True, exist_ok=True)
        learned = {
            pair.prompt[-1]["content"]: (getattr(pair, "chosen", None) or pair.completion)[0]["content"]
            for pair in pairs
        }
        steps = [{"loss": 1 / step, "step": step} for step in (1, 2)]
        for step in steps:
            job.on_step(step)
        (job.folder / "learned.json").write_text(json.dumps(learned))
        result = TrainingResult(pairs=len(pairs), learning_rate=0, packed=False, steps=steps)
        CheckpointFolder(job.folder).log.write(result)


def write_rows(path, rows, header=("question", "answer")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


def topic_rows(count):
    labels = list(TOPICS)
    return [(f"{TOPICS[labels[i % 3]]} note{i} item{i} ref{i}", labels[i % 3]) for i in range(count)]


def true_label(question):
    return next(label for label, words in TOPICS.items() if words in question)
