"""How often a question is shown all the tables that it needs, of 300, and how long that takes.

Run it as `python -m scripts.benchmarks.tables`. The chooser was tuned on `--vocabulary trade`.
With `--geoquery FOLDER`, that database's tables are added, and people's own questions about them are asked.
"""

import argparse
import json
import re
import sqlite3
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from sqlglot import exp, parse_one

from rft.core.config.task import TaskSettings
from rft.core.prompts import Prompts
from rft.core.types import Example
from rft.tasks.build import build_task
from rft.tasks.presentation import PromptBuilder
from rft.tasks.sql.schema import likeness
from scripts.benchmarks.warehouse import Asked, Warehouse


def measure(title: str, database: Path, questions: list[Asked]) -> None:
    started = time.process_time()
    task = build_task(TaskSettings("sql", database=str(database)), [], Prompts())
    builder = PromptBuilder(task, Prompts())
    builder.bare(Example(id="", question="What is there?", answer=""))
    print(f"{title}: ready after {time.process_time() - started:.1f} s")
    hits, times, tables, sizes = defaultdict(list), [], [], []
    for asked in {one.question: one for one in questions}.values():
        started = time.process_time()
        prompt = builder.bare(Example(id="", question=asked.question, answer=""))[-1]["content"]
        times.append(1000 * (time.process_time() - started))
        shown = set(re.findall(r'^CREATE TABLE "?(\w+)', prompt, re.M))
        tables.append(len(shown))
        sizes.append(len(prompt))
        for kind in ("in all", f"with {asked.own_words} of its words other than the schema's"):
            hits[kind].append(asked.tables <= shown)
    for kind, own in sorted(hits.items()):
        print(f"  {sum(own)} of {len(own)} {kind}")
    print(f"  {statistics.mean(tables):.1f} tables and {statistics.mean(sizes):.0f} characters a prompt")
    print(f"  {statistics.median(times):.0f} ms of processor time, and {max(times):.0f} at most")


def with_geoquery(database: Path, folder: Path) -> list[Asked]:
    with closing(sqlite3.connect(database, uri=True)) as connection, connection:
        connection.execute(
            "ATTACH ? AS geo", [f"{(folder / 'geography.sqlite').absolute().as_uri()}?mode=ro"]
        )
        for (name,) in connection.execute(
            "SELECT name FROM geo.sqlite_master WHERE type = 'table'"
        ).fetchall():
            connection.execute(f"CREATE TABLE main.{name} AS SELECT * FROM geo.{name}")
    asked = []
    for row in map(json.loads, (folder / "test.jsonl").read_text().splitlines()):
        tables = frozenset(
            one.name.lower() for one in parse_one(row["sql"], read="sqlite").find_all(exp.Table)
        )
        asked.append(Asked(row["question"], tables, "any"))
    return asked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vocabulary", choices=("campus", "trade"), default="campus")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--questions", type=int, default=500)
    parser.add_argument("--geoquery", type=Path)
    parser.add_argument("--no-synonyms", action="store_true", help="the control, without word vectors")
    arguments = parser.parse_args()
    if arguments.no_synonyms:
        likeness._MEANING = 0
    with tempfile.TemporaryDirectory() as folder:
        for style in ("legacy", "tidy"):
            warehouse = Warehouse(arguments.vocabulary, arguments.seed, legacy=style == "legacy")
            warehouse.write(database := Path(folder, f"{style}.sqlite"))
            measure(style, database, [warehouse.question() for _ in range(arguments.questions)])
        if arguments.geoquery:
            measure("tidy, with GeoQuery", database, with_geoquery(database, arguments.geoquery))


if __name__ == "__main__":
    main()
