"""Time the memory at 100,000 lessons, and check its search against a plain exact one.

The vectors are synthetic, so that embedding is not what is timed: 384 numbers, as MiniLM's, drawn from
overlapping topics and subtopics of unequal size. Queries are fresh draws, not copies of lessons.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rft.core.types import Credit, Lesson
from rft.memory.memory import Memory
from rft.memory.records import Query

DIMENSION, TOPICS, SUBTOPICS = 384, 77, 2000
QUERIES, K, BATCH = 500, 5, 256


class ClusteredEmbedder:
    """Looks up the vector of a text that begins with its number."""

    name = "clustered"

    def __init__(self, count: int) -> None:
        random = np.random.default_rng(0)
        # Sentence embeddings vary along few directions, so the spread falls off from one to the next.
        spread = (1 + np.arange(DIMENSION, dtype=np.float32)) ** -0.5

        def draw(rows: int) -> np.ndarray:
            return random.standard_normal((rows, DIMENSION), np.float32) * spread

        sizes = 1 / (10 + np.arange(SUBTOPICS))
        subtopics = random.choice(SUBTOPICS, count, p=sizes / sizes.sum())
        self.topics = subtopics % TOPICS
        vectors = 0.5 * draw(1) + 0.6 * draw(TOPICS)[self.topics] + 0.4 * draw(SUBTOPICS)[subtopics]
        vectors += 0.6 * draw(count)
        self.vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self.vectors[[int(text.split()[0]) for text in texts]]

    def lesson(self, number: int) -> Lesson:
        return Lesson(
            question=f"{number} asks why a payment that was made on Monday still shows as pending",
            lesson=f"Lesson {number}: tell a payment that is pending from one that failed before you choose.",
            reflection=f"Attempt {number} went by one word and missed what the customer asked for. " * 4,
            answer=f"topic {self.topics[number]}",
            wrong_answer="another topic",
            run="benchmark",
            round=1,
        )


def time_search(path: Path, size: int) -> None:
    embedder = ClusteredEmbedder(size + QUERIES)
    writer = Memory.open(path, create=True, embedder=embedder)
    for first in range(0, size, 10_000):
        batch = range(first, min(first + 10_000, size))
        # A kept store has it already, unless its making was cut short.
        if first + len(batch) > len(writer):
            writer.add(map(embedder.lesson, batch))
    numbers = np.array([int(lesson.question.split()[0]) for lesson in writer.lessons()])
    print(f"{len(numbers):,} lessons")

    start = time.perf_counter()
    memory = Memory.open(path, embedder=embedder)
    memory.search("0")
    print(f"open and first query: {time.perf_counter() - start:.1f} s")

    milliseconds, found = [], []
    for number in range(size, size + QUERIES):
        start = time.perf_counter()
        (hits,) = memory.retrieve([Query(str(number), withhold=("its own id",))], k=K)
        milliseconds.append(1000 * (time.perf_counter() - start))
        found.append({int(hit.lesson.question.split()[0]) for hit in hits})
    print(f"one query: median {np.median(milliseconds):.1f} ms, p95 {np.percentile(milliseconds, 95):.1f} ms")

    start = time.perf_counter()
    memory.retrieve([Query(str(number)) for number in range(size, size + QUERIES)], k=K)
    print(f"batched: {1000 * (time.perf_counter() - start) / QUERIES:.1f} ms a query")

    exact = embedder.vectors[size:].astype(np.float64) @ embedder.vectors[numbers].astype(np.float64).T
    nearest = np.argsort(-exact, axis=1)[:, :K]
    recall = np.mean([len(mine & set(numbers[true])) / K for mine, true in zip(found, nearest, strict=True)])
    first, last = np.take_along_axis(exact, nearest, axis=1).mean(axis=0)[[0, -1]]
    print(f"recall@{K}: {recall:.4f}")
    print(f"mean similarity: nearest {first:.3f}, {K}th nearest {last:.3f}, any {exact.mean():.3f}")


def time_list(path: Path, *options: str) -> None:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        command = [sys.executable, "-m", "rft", "memory", "list", str(path), *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds.append(time.perf_counter() - start)
    print(f"{' '.join(['rft memory list', *options])}: median of three {np.median(seconds):.1f} s")


def time_round(path: Path, problems: int) -> None:
    """What a round asks of the memory: add every problem, then retrieve and credit for each, in batches."""
    embedder = ClusteredEmbedder(problems)
    memory = Memory.open(path, create=True, embedder=embedder)
    batches = [range(first, min(first + BATCH, problems)) for first in range(0, problems, BATCH)]
    start = time.perf_counter()
    stored = [memory.add(map(embedder.lesson, batch)) for batch in batches]
    for lessons in stored:
        results = memory.retrieve([Query(lesson.question, lesson.sources) for lesson in lessons], k=3)
        memory.credit(
            Credit(
                run="", round=1, example_id=prompt_builder.id, question="", lesson_id=hit.lesson.id, effect=1
            )
            for prompt_builder, hits in zip(lessons, results, strict=True)
            for hit in hits
        )
    print(f"add, retrieve and credit {problems:,} problems: {time.perf_counter() - start:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lessons", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the large store here, and reuse it")
    arguments = parser.parse_args()
    size = arguments.lessons
    with tempfile.TemporaryDirectory() as scratch:
        large = (arguments.keep or Path(scratch)) / f"{size}-lessons"
        time_search(large, size)
        time_list(large)
        time_list(large, "--json")
        for problems in (size // 100, size // 10):
            time_round(Path(scratch) / str(problems), problems)


if __name__ == "__main__":
    main()
