"""Writes the house-rules task as a team would have it: a database, twelve saved queries and a page of notes.

Beside those go validation and held-out questions, and the control's instruction, which holds the page and
the queries. The definitions are in words, with no SQL.
"""

import argparse
import json
import shutil
from pathlib import Path

from rft.data.generated.house_rules.problems import problems
from rft.data.generated.house_rules.small import SMALL

_SAVED = 12
_NOTES = """# What we mean

- **Late order**: one that took more than 5 days to ship.
- **Risky order**: an order in tier C whose price is above 40.
- **Legacy order**: any order from a year before 2021.
- **Premium order**: its price is 70 or more.
- **Direct order**: came in through channel 2.
- **Bulk order**: a quantity of at least 80.
- **On hold**: the order's status is 3.
- **Key account**: a customer in tier A.

Prices are in euros.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder, seed = arguments.folder, arguments.seed
    (folder / "queries").mkdir(parents=True)
    shutil.copy(SMALL.database(), folder / "shop.sqlite")
    (folder / "definitions.md").write_text(_NOTES)
    saved = [f"-- {one.question}\n{one.query};\n" for one in problems(SMALL, "train", _SAVED, seed)]
    for number, text in enumerate(saved, 1):
        (folder / "queries" / f"{number:02d}.sql").write_text(text)
    (folder / "everything.txt").write_text(
        "\n".join([_NOTES, "Some questions with their queries:\n", *saved])
    )
    for split in ("validation", "eval"):
        rows = problems(SMALL, split, SMALL.counts[split], seed)
        lines = (json.dumps({"question": one.question, "answer": one.query}) + "\n" for one in rows)
        (folder / f"{split}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
