"""Does one run find the wrong lessons in a bank? A fifth of its Banking77 labels are changed on purpose."""

import argparse
import csv
import random
import tempfile
from pathlib import Path

from rft import Lesson, Memory, train
from rft.core.process import prepare_process

BANK_SIZE, WRONG_EVERY = 100, 5


def read(path: Path) -> dict[str, str]:
    with path.open(encoding="utf-8", newline="") as file:
        return {row["text"]: row["category"] for row in csv.DictReader(file)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds banking77/")
    source = parser.parse_args().data / "banking77"
    prepare_process()

    ten, rng = read(source / "ten_train.csv"), random.Random(0)
    labels = sorted(set(ten.values()))
    others = [
        (text, label)
        for text, label in read(source / "train.csv").items()
        if label in labels and text not in ten
    ]
    lessons = [
        Lesson(
            lesson="",
            question=text,
            answer=label if index % WRONG_EVERY else rng.choice([one for one in labels if one != label]),
        )
        for index, (text, label) in enumerate(rng.sample(others, BANK_SIZE))
    ]
    with tempfile.TemporaryDirectory() as scratch:
        ids = [lesson.id for lesson in Memory.open(f"{scratch}/bank", create=True).add(lessons)]
        train(
            {
                "task": "labels",
                "method": "memory_only",
                "rounds": 1,
                "run_dir": f"{scratch}/run",
                "data": {
                    "train": source / "ten_train.csv",
                    "train_limit": 120,
                    "validation_limit": 8,
                    "eval_limit": 8,
                },
                "reflector.max_calls": 0,
                "memory": {
                    "bank": f"{scratch}/bank",
                    "k": 4,
                    "background": 0,
                    "per_answer": 4,
                    "written": False,
                    "form": "turns",
                },
            }
        )
        after = {lesson.id: lesson for lesson in Memory.open(f"{scratch}/run").lessons()}
    wrong = set(ids[::WRONG_EVERY])
    for name, kind in (("wrong", wrong), ("good", set(ids) - wrong)):
        used = [after[id] for id in kind if id in after and after[id].uses]
        demoted, retired = (
            sum(one.harmful > one.helpful for one in used),
            sum(one.status == "retired" for one in used),
        )
        print(
            f"{name} lessons: {len(used)} of {len(kind)} used; {demoted} demoted, of which {retired} retired"
        )


if __name__ == "__main__":
    main()
