"""A world with a checker and no responses, in which a rung is reached only from the one below it."""

import json
import re

from tests.scripted import ScriptedPolicy

RUNGS = 6
GRADER = """
def grade(response, question):
    return response == "step " + question.split()[-1]
"""


def question(rung, number):
    """It shares words with the rungs above and below."""
    return f"from{rung} from{rung + 1} via{rung} via{rung + 1} rung {rung} item {rung}x{number}"


def response(asked):
    return f"step {asked.split()[-1]}"


def rung_of(text):
    return int(re.search(r"rung (\d+)", text)[1])


def shown_questions(request):
    return [turn["content"] for turn in request.messages[:-1] if turn["role"] == "user"]


def climber(unaided=(0,), luck=1.0):
    """Solves the `unaided` rungs alone, and any other when it is shown a case from at most one rung below."""

    def script(request, rng):
        asked = [turn["content"] for turn in request.messages if turn["role"] == "user"]
        *shown, own = [text for text in asked if "rung" in text]
        able = rung_of(own) in unaided or any(rung_of(case) >= rung_of(own) - 1 for case in shown)
        return response(own) if able and rng.random() < luck else f"miss {own.split()[-1]}"

    return ScriptedPolicy(script)


def settings(folder, per_rung=6, rungs=RUNGS):
    (folder / "ladder_grader.py").write_text(GRADER)
    files = {}
    for split, numbers in {"train": range(per_rung), "validation": [90], "eval": [91, 92]}.items():
        rows = [{"question": question(rung, number)} for rung in range(rungs) for number in numbers]
        files[f"data__{split}"] = path = folder / f"{split}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    grader = f"{folder / 'ladder_grader.py'}:grade"
    return files | {
        "task": "custom",
        "task__function": grader,
        "rounds": 1,
        "sampling__n": 2,
        "sampling__retries": 12,
    }
