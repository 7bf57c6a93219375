"""A lending library, whose database and questions are unlike the built-in ones."""

import random
import sqlite3
from contextlib import closing

from rft.core.config.task import TaskSettings
from rft.core.prompts import Prompts
from rft.core.types import Example
from rft.method.practice.evidence import Evidence, Solved
from rft.tasks.build import build_task

SCHEMA = """
CREATE TABLE members (id INT PRIMARY KEY, name TEXT, town TEXT, spend INT, age INT, plan INT);
CREATE TABLE t_ttl (id INT PRIMARY KEY, genre TEXT, pages INT, price INT, cost INT, shelf TEXT);
CREATE TABLE loans (id INT PRIMARY KEY, member_id INT REFERENCES members, book_id INT REFERENCES t_ttl,
  branch TEXT, days INT, fee INT, renewals INT, year INT, state INT);
"""
TOWNS = ("Leeds", "York", "King's Lynn", "Bath", "Hull")
BRANCHES, GENRES = ("Harbour", "Castle", "Market", "St Mary's"), ("poetry", "crime", "travel", "history")


def write_database(path):
    rng = random.Random(0)

    def rows(count, *columns):
        return [(id, *map(rng.choice, columns)) for id in range(1, count + 1)]

    names, few = [f"Reader {one}" for one in "ABCDEFGHIJ"], range(1, 5)
    tables = {
        "members": rows(60, names, TOWNS, range(100, 2000), range(18, 80), few),
        "t_ttl": rows(60, GENRES, range(50, 900), range(20, 60), range(1, 20), "XYZ"),
        "loans": rows(
            400, range(1, 55), range(1, 61), BRANCHES, range(1, 40), range(1, 30), few, range(2019, 2025), few
        ),
    }
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(SCHEMA)
        for table, own in tables.items():
            connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(own[0]))})", own)
    return str(path)


def sql_task(database):
    example = Example(id="one", question="One?", answer="SELECT 1")
    return build_task(TaskSettings(name="sql", database=str(database)), [example], Prompts())


def evidence_of(rows, parts):
    """Each problem's id is its place in `rows`."""
    examples = (Example(id=str(at), question=row[0], answer=row[1]) for at, row in enumerate(rows))
    return Evidence((Solved(one, one.answer) for one in examples), parts)
