"""Five training rows and one validation row for each of Banking77's intents, drawn with a fixed seed."""

import argparse
import csv
import random
from collections import defaultdict
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="Banking77's train.csv")
    parser.add_argument("folder", type=Path, help="gets train.csv and validation.csv")
    options, rng, by_intent = parser.parse_args(), random.Random(0), defaultdict(list)
    with options.source.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            by_intent[row["category"]].append(row)
    drawn = [rng.sample(rows, 6) for rows in by_intent.values()]
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, share in (("train", slice(5)), ("validation", slice(5, 6))):
        with (options.folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, ["text", "category"])
            writer.writeheader()
            writer.writerows(row for rows in drawn for row in rows[share])


if __name__ == "__main__":
    main()
