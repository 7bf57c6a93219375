"""A task whose rule a neighbour's case does not state, and its grader, which does.

A record lists five things in any order, and a code asks for one of them. Nothing in the question says
which kind of thing a code stands for. Run as a script, this writes the problems to a CSV file.
"""

import argparse
import csv
import random
from pathlib import Path
from typing import Any

KINDS = {
    "city": "Paris London Tokyo Berlin Madrid Rome Cairo Sydney Boston Dublin Vienna Toronto",
    "animal": "tiger horse rabbit monkey wolf zebra camel otter lion panda donkey squirrel",
    "colour": "red blue green yellow purple pink brown black white grey violet crimson",
    "food": "bread cheese pizza soup rice pasta cake salad butter noodles pie sandwich",
    "instrument": "violin piano guitar flute drums trumpet cello harp banjo clarinet tuba saxophone",
}
CODES = dict(zip(["blick", "dax", "wug", "fep", "zorp"], KINDS, strict=True))


def problem(rng: random.Random) -> dict[str, str]:
    things, code = {kind: rng.choice(words.split()) for kind, words in KINDS.items()}, rng.choice(list(CODES))
    record = ", ".join(rng.sample(list(things.values()), len(things)))
    return {
        "question": f"Record: {record}. Which one is the {code}?",
        "answer": things[CODES[code]],
        "code": code,
    }


def grade(response: str, answer: str, code: str) -> dict[str, Any]:
    correct = response.strip().rstrip(".").casefold() == answer.casefold()
    return {"correct": correct, "feedback": "" if correct else f'"{code}" is our word for {CODES[code]}.'}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    rng = random.Random(0)
    with parser.parse_args().file.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["question", "answer", "code"])
        writer.writeheader()
        writer.writerows(problem(rng) for _ in range(1000))


if __name__ == "__main__":
    main()
