"""How many of the queries that a run taught from expected rows alone differ from the reference query.

    python scripts/experiments/luck.py RUN DATABASE.sqlite QUESTIONS.jsonl [--show]

QUESTIONS has the columns `question` and `sql`. Both queries run on changed copies of the database, which
share no code with those that rft makes itself. In each, a fifth of the rows is dropped, the rest are put in
another order, and every column that is no declared key is shuffled by itself. Results are sets of rows.
Where ORDER BY … LIMIT cuts through a tie, any of the tied rows will do.
"""

import argparse
import json
import random
import re
import sqlite3
from pathlib import Path

from scipy.stats import binomtest

from rft.tasks.sql.text import find_query

COPIES, DROPPED, SEED = 20, 0.2, 2026
_TAKES_THE_FIRST = re.compile(r"\border\s+by\b.*\blimit\b", re.I | re.S)


def changed(source: sqlite3.Connection, rng: random.Random) -> list[sqlite3.Connection]:
    """One copy twice, with its rows in opposite orders."""
    tables = [name for (name,) in source.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    links = [
        (table, own.lower(), other, to.lower())
        for table in tables
        for _, _, other, own, to, *_ in source.execute(f"PRAGMA foreign_key_list('{table}')")
    ]
    twins = [sqlite3.connect(":memory:") for _ in range(2)]
    for table in tables:
        described = source.execute(f"PRAGMA table_info('{table}')").fetchall()
        rows = [row for row in source.execute(f'SELECT * FROM "{table}"') if rng.random() > DROPPED]
        rng.shuffle(rows)
        columns = [list(column) for column in zip(*rows, strict=True)]
        for (_, name, *_, is_key), column in zip(described, columns, strict=False):
            if not is_key and not any((table, name.lower()) in (link[:2], link[2:]) for link in links):
                rng.shuffle(column)
        rows = list(zip(*columns, strict=True))
        for twin, ordered in zip(twins, (rows, rows[::-1]), strict=True):
            twin.execute(f'CREATE TABLE "{table}" ({", ".join(f"[{one[1]}] {one[2]}" for one in described)})')
            twin.executemany(f'INSERT INTO "{table}" VALUES ({", ".join("?" * len(described))})', ordered)
    for twin in twins:
        for table, own, other, to in links * len(tables):
            twin.execute(f'DELETE FROM "{table}" WHERE "{own}" NOT IN (SELECT "{to}" FROM "{other}")')
    return twins


def result(database: sqlite3.Connection, query: str) -> set[tuple[str, ...]]:
    def spelled(value: object) -> str:
        return f"{value:.9g}" if isinstance(value, int | float) else str(value)

    return {tuple(sorted(map(spelled, row))) for row in database.execute(query)}


def differ(queries: tuple[str, str], copies: list[list[sqlite3.Connection]]) -> bool:
    def differs_on(twins: list[sqlite3.Connection]) -> bool:
        (own, own_again), (right, right_again) = ([result(one, query) for one in twins] for query in queries)
        if _TAKES_THE_FIRST.search(queries[1]) and right != right_again:
            return False
        keeps_one_of_the_tied = _TAKES_THE_FIRST.search(queries[0]) and own != own_again
        return not (own | own_again <= right if keeps_one_of_the_tied else own == right)

    return any(map(differs_on, copies))


def lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def taught(run: Path, rounds: int) -> dict[str, str]:
    """By question: the shortest success without a doubt."""
    questions = {row["id"]: row["question"] for row in lines(run / "data" / "train.jsonl")}
    folders = sorted((run / "rounds").iterdir())[:rounds]
    tried = [
        row for own in folders for name in ("attempts", "retries") for row in lines(own / f"{name}.jsonl")
    ]
    return {
        questions[row["example_id"]]: find_query(row["response"]) or ""
        for row in sorted(tried, key=lambda row: -len(row["response"]))
        if row["grade"]["verdict"] == "correct" and not row["grade"].get("doubt")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("run", "database", "questions"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rounds", type=int, help="only the first so many")
    parser.add_argument("--show", action="store_true", help="print those that differ")
    arguments = parser.parse_args()
    source = sqlite3.connect(f"{arguments.database.absolute().as_uri()}?mode=ro", uri=True)
    rng = random.Random(SEED)
    copies = [changed(source, rng) for _ in range(COPIES)]
    references = {row["question"].strip(): row["sql"] for row in lines(arguments.questions)}
    queries = taught(arguments.run, arguments.rounds)
    lucky = [one for one, query in queries.items() if differ((query, references[one]), copies)]
    for question in lucky if arguments.show else ():
        print(f"{question}\n  taught:    {' '.join(queries[question].split())}")
        print(f"  reference: {references[question]}")
    low, high = binomtest(len(lucky), len(queries)).proportion_ci(method="wilson")
    print(f"{len(lucky)} of {len(queries)} taught queries differ ({low:.3f}–{high:.3f})")


if __name__ == "__main__":
    main()
