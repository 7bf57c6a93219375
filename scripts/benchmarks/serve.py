"""Time `rft serve` on a finished run, through the `openai` client. Each part works on a copy of the run.

`clients` asks the held-out problems from one client and from 32, and compares the answers with the run's.
`overhead` times rft's own share of a request at 100,000 lessons, with a model that answers at once.
`corrections` corrects 20 wrong answers to new requests of the quickstart's kind, trains on them with
`from_run`, and asks the weights alone.
"""

import argparse
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import httpx2
import numpy as np
import openai

import rft
from rft.cli import main as rft_main
from rft.core.generation import Completion
from rft.memory.records import Entry
from rft.runs.store.folder import RunFolder

CLIENTS, LESSONS, REQUESTS, CORRECTIONS = 32, 100_000, 200, 20
# A house style that nothing in the training data shows.
NEW_WORDINGS = {
    "Give object {} the colour of grass.": "change_color(obj{}, green)",
    "Object {} should look like the sky.": "change_color(obj{}, blue)",
    "Send object {} to the west.": "change_position(obj{}, left)",
    "Send object {} to the east.": "change_position(obj{}, right)",
    "Object {} takes up too much room.": "change_size(obj{}, small)",
    "I want object {} to roll.": "change_shape(obj{}, sphere)",
    "Object {} ought to bounce.": "change_material(obj{}, rubber)",
    "Let object {} match a lemon.": "change_color(obj{}, yellow)",
}


@contextmanager
def serving(run: RunFolder, arm: str, *program: str) -> Iterator[openai.OpenAI]:
    command = [
        sys.executable,
        *(program or ("-m", "rft", "serve")),
        str(run.path),
        "--port",
        "0",
        "--arm",
        arm,
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+/v1", line)))
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield openai.OpenAI(
                base_url=url,
                api_key="none",
                max_retries=0,
                http_client=httpx2.Client(trust_env=False, timeout=600),
            )
        finally:
            server.terminate()


def ask(client: openai.OpenAI, arm: str, question: str, streamed: bool = False) -> tuple[str, str]:
    """The answer's id, and its text."""
    turn: openai.types.chat.ChatCompletionUserMessageParam = {"role": "user", "content": question}
    if not streamed:
        reply = client.chat.completions.create(model=arm, messages=[turn])
        return reply.id, reply.choices[0].message.content or ""
    chunks = list(client.chat.completions.create(model=arm, messages=[turn], stream=True))
    return chunks[0].id, "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def clients(run: RunFolder, arm: str) -> None:
    questions, measured = [one.question for one in run.split("eval")], [one.response for one in run.arm(arm)]
    with serving(run, arm) as client:
        for count, streamed in ((1, False), (CLIENTS, False), (CLIENTS, True)):
            asked = questions[: 16 if count == 1 else None]
            start = time.perf_counter()
            with ThreadPoolExecutor(count) as pool:
                answers = list(
                    pool.map(ask, *map(itertools.repeat, (client, arm)), asked, itertools.repeat(streamed))
                )
            rate = len(asked) / (time.perf_counter() - start)
            same = sum(text == old for (_, text), old in zip(answers, measured, strict=False))
            print(
                f"{count} clients, streamed={streamed}: {rate:.2f} a second; {same}/{len(asked)} as measured"
            )


def overhead(run: RunFolder, arm: str) -> None:
    memory, random = rft.Memory.open(run.path), np.random.default_rng(0)
    own = memory.entries()
    for start in range(len(own), LESSONS, 10_000):
        # Each lies near a real lesson, so that the search has many close rivals to rank.
        entries = []
        for number in range(start, min(start + 10_000, LESSONS)):
            like = own[number % len(own)]
            assert like.vector is not None
            vector = (like.vector + 0.03 * random.standard_normal(len(like.vector))).astype(np.float32)
            lesson = rft.Lesson(
                id=f"x{number}",
                lesson="",
                question=f"{like.lesson.question} ({number})",
                answer=like.lesson.answer,
            )
            entries.append(Entry(lesson, vector=vector / np.linalg.norm(vector)))
        memory.adopt(entries)
    questions = itertools.cycle(one.question for one in run.split("eval"))
    with serving(run, arm, "-m", "scripts.benchmarks.serve", "instant") as client:
        page = httpx2.Client(base_url=client.base_url.join("/page/"), trust_env=False)
        print(f"{len(memory):,} lessons")
        # No question comes twice, so each is embedded.
        timed("a request", lambda n: ask(client, arm, f"{next(questions)} Ticket {n}."), REQUESTS)
        timed("the page's list", lambda n: page.get("lessons").raise_for_status(), 10)
        timed(
            "a search for words",
            lambda n: page.get("lessons", params={"words": f"object {n}"}).raise_for_status(),
            10,
        )
        timed("opening a lesson", lambda n: page.get(f"lessons/x{5000 + n}").raise_for_status(), 10)
        timed(
            "an edit",
            lambda n: page.post(
                f"lessons/x{5000 + n}", json={"lesson": "New"}, timeout=60
            ).raise_for_status(),
            10,
        )


def timed(name: str, act: Callable[[int], object], count: int) -> None:
    times = []
    for number in range(count + 1):
        start = time.perf_counter()
        act(number)
        times.append(1000 * (time.perf_counter() - start))
    median, slow = np.percentile(times[1:], [50, 95])
    print(f"{name}: median {median:.1f} ms, 95th percentile {slow:.1f}")


def corrections(run: RunFolder, arm: str, *overrides: str) -> None:
    new = {words.format(n): call.format(n) for n in range(1, 9) for words, call in NEW_WORDINGS.items()}
    with serving(run, arm) as client, ThreadPoolExecutor(CLIENTS) as pool:
        # All are asked before any is corrected, since one correction mends its neighbours.
        first = dict(zip(new, pool.map(partial(ask, client, arm), new), strict=True))
        wrong = [question for question, right in new.items() if first[question][1] != right]
        corrected = {question: new[question] for question in wrong[:CORRECTIONS]}
        for question, right in corrected.items():
            feedback = {"id": first[question][0], "correct": False, "answer": right}
            client.post("/feedback", body=feedback, cast_to=object)
        at_once = sum(ask(client, arm, question)[1] == right for question, right in corrected.items())
    print(f"Right at once: {at_once}/{len(corrected)}")
    summary = rft.train(
        [f"from_run={run.path}", f"run_dir={run.path}-next", "evaluation.with_memory=false", *overrides]
    )
    others = {question: right for question, right in new.items() if question not in corrected}
    for name, path in (("before", str(run.path)), ("after", summary.run_dir)):
        with rft.load(path, arm="dpo") as model:
            for kind, wanted in (("corrected", corrected), ("others in those words", others)):
                answers = zip(model.answer_all(list(wanted)), wanted.values(), strict=True)
                count = sum(one.text == right for one, right in answers)
                print(f"The weights alone, {name}, {kind}: {count}/{len(wanted)}")


def serve_instantly(arguments: list[str]) -> int:
    model = mock.NonCallableMock(["use", "close", "stream", "stream_all"])
    model.stream_all = lambda requests, listeners: enumerate([Completion("At once")] * len(requests))
    with mock.patch("rft.models.generation.backends.make_policy", return_value=model):
        return rft_main(["serve", *arguments])


def main() -> None:
    if sys.argv[1:2] == ["instant"]:
        sys.exit(serve_instantly(sys.argv[2:]))
    parts: dict[str, Callable[..., None]] = {one.__name__: one for one in (clients, overhead, corrections)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("run")
    parser.add_argument("overrides", nargs="*", help="for `corrections`: keys of the new run")
    parser.add_argument("--arm", default="dpo+memory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        copy = RunFolder(shutil.copytree(arguments.run, Path(folder) / "run"))
        parts[arguments.part](copy, arguments.arm, *arguments.overrides)


if __name__ == "__main__":
    main()
