"""Real processes on one store."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import lancedb
import pytest

from tests.memory.records import case

pytestmark = pytest.mark.slow

WRITER = """
import os, signal, sys
from rft.memory import schema
from rft.memory.memory import Memory
from tests.memory.embedders import WordEmbedder
from tests.memory.records import case, credits

path, name, batches, die_at = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
print("ready", flush=True)
sys.stdin.readline()
memory = Memory.open(path, create=True, embedder=WordEmbedder())
for batch in range(batches):
    if batch == die_at:
        schema.lessons_table = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    own = [case(f"{name} {batch} {n}", f"{name}{batch}{n}") for n in range(3)]
    shared, *_ = memory.add([case(f"shared {batch}", f"shared{batch}"), *own])
    memory.credit(credits(shared, [1, 0], round=int(name)))
    print("committed", flush=True)
"""


def start(path, names, batches, die_at=-1):
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER, str(path), name, str(batches), str(die_at)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],
        )
        for name in names
    ]
    for writer in writers:
        assert writer.stdout.readline() == b"ready\n"
    for writer in writers:
        writer.stdin.close()
    return writers


def finish(writer):
    with writer:
        return writer.wait(timeout=300)


def assert_whole(memory):
    entries = memory.entries()
    assert len({entry.lesson.id for entry in entries}) == len(entries)
    assert len(entries) == len(memory.search("shared", k=10_000))
    for entry in entries:
        assert [event.kind for event in entry.history].count("added") == 1
        effects = [event.effect for event in entry.history if event.kind == "credited"]
        assert (entry.lesson.uses, entry.lesson.helpful) == (len(effects), sum(effects))


def test_four_writers_lose_and_duplicate_nothing(tmp_path, open_memory):
    writers = start(tmp_path / "store", "1234", batches=12)
    memory = open_memory()
    while any(writer.poll() is None for writer in writers):
        assert all(entry.history for entry in memory.entries())
        memory.purge(memory.add([case(f"to purge {time.time_ns()}", str(time.time_ns()))])[0].id)
        time.sleep(0.2)
    assert [finish(writer) for writer in writers] == [0] * 4
    assert_whole(memory)
    assert lancedb.connect(memory.path).open_table("lessons").count_rows() == 12 + 4 * 12 * 3
    assert [lesson.uses for lesson in memory.lessons() if lesson.question.startswith("shared")] == [8] * 12


def test_a_writer_killed_between_the_two_tables(tmp_path, open_memory):
    assert finish(*start(tmp_path / "store", "1", batches=3, die_at=2)) == -signal.SIGKILL
    assert len(open_memory()) == 8
    assert_whole(open_memory())
    assert finish(*start(tmp_path / "store", "1", batches=3)) == 0
    assert len(open_memory()) == 12
    assert_whole(open_memory())


def test_writers_killed_at_any_moment(tmp_path, open_memory):
    for name, delay in zip("1234", (0.003, 0.011, 0.029, 0.071), strict=True):
        (writer,) = start(tmp_path / "store", name, batches=10_000)
        assert writer.stdout.readline() == b"committed\n"
        time.sleep(delay)
        writer.kill()
        finish(writer)
        open_memory().add([case(f"after {name}", name)])
        assert_whole(open_memory())
