"""Time `rft serve` on a finished run, through the `openai` client. Each part works on a copy of the run.

`clients` asks the held-out problems from one client and from 32: of an earlier release, if `--against` names
its checkout; of rft as measured and in int8; and, if it is on the PATH, of llama.cpp's server with Q8_0
weights. That is handed the prompts ready made, and follows no grammar. No side gets a question twice.
`overhead` times rft's own share of a request at 100,000 lessons, with a model that answers at once.
`corrections` corrects 20 wrong answers to new requests of the quickstart's kind, trains on them with
`from_run`, and asks the weights alone.
"""

import argparse
import itertools
import operator
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
import openai
import psutil
import torch

import rft
from rft.cli import main as rft_main
from rft.memory.records import Entry
from rft.runs.store.folder import RunFolder
from scripts.benchmarks.llama_cpp import in_q8_0, llama_server

CLIENTS, LESSONS, REQUESTS, CORRECTIONS = 32, 100_000, 100, 20
WARM_UP = 4
"""Requests that are not timed: one for each of llama.cpp's slots, at its default number."""
HERE, SERVE = Path(__file__).parents[2], ("-m", "rft", "serve")
# As text, so that it runs in an earlier checkout too.
SERVE_INSTANTLY = """
import sys
from unittest import mock
from rft.cli import main
from rft.core.generation import Completion

model = mock.NonCallableMock(["use", "close", "stream", "stream_all"])
model.stream_all = lambda requests, listeners: enumerate([Completion("At once")] * len(requests))
with mock.patch("rft.models.generation.backends.make_policy", return_value=model):
    main(["serve", *sys.argv[1:]])
"""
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


def client_for(url: object) -> openai.OpenAI:
    http = httpx2.Client(trust_env=False, timeout=600)
    return openai.OpenAI(base_url=str(url), api_key="none", max_retries=0, http_client=http)


@contextmanager
def serving(
    run: RunFolder, arm: str, *flags: str, program: Sequence[str] = SERVE, checkout: Path = HERE
) -> Iterator[openai.OpenAI]:
    command = [sys.executable, *program, str(run.path), "--port", "0", "--arm", arm, *flags]
    with subprocess.Popen(
        command, cwd=checkout, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as server:
        assert server.stderr is not None
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+/v1", line)))
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield client_for(url)
        finally:
            server.terminate()


def ask(client: openai.OpenAI, arm: str, question: str | list[Any], **options: Any) -> tuple[str, str]:
    """The answer's id, and its text."""
    turns: Any = [{"role": "user", "content": question}] if isinstance(question, str) else question
    reply = client.chat.completions.create(model=arm, messages=turns, **options)
    return reply.id, reply.choices[0].message.content or ""


def clocks() -> np.ndarray:
    """The time, and the processor time of the servers, which other programs on the machine change less."""
    used = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))
    return np.array([time.perf_counter(), used])


def clients(run: RunFolder, options: argparse.Namespace) -> None:
    arm, questions = options.arm, [one.question for one in run.split("eval")]
    measured = {question: one.response for question, one in zip(questions, run.arm(arm), strict=True)}
    questions = options.questions.read_text().splitlines() if options.questions else questions
    first = max(WARM_UP + 1, len(questions) - CLIENTS)
    texts: list[list[str]] = []

    def measure(name: str, answer: Callable[[str], tuple[str, str]]) -> None:
        with ThreadPoolExecutor(CLIENTS) as pool:
            answers, marks = list(pool.map(answer, questions[:WARM_UP])), [clocks()]
            for question in questions[WARM_UP:first]:
                answers.append(answer(question))
                marks.append(clocks())
            answers += pool.map(answer, questions[first:])
            rates = len(questions[first:]) / (clocks() - marks[-1])
        wall, cpu = np.median(np.diff(marks, axis=0), axis=0)
        texts.append([text for _, text in answers])
        same = [
            text == measured[one] for one, text in zip(questions, texts[-1], strict=True) if one in measured
        ]
        print(
            f"{name:<10} one client: median {wall:.2f} s ({cpu:.2f} of CPU) over {len(marks) - 1}; "
            f"{len(questions[first:])} at once: {rates[0]:.2f} a second ({rates[1]:.2f} a CPU second); "
            f"{sum(same)}/{len(same)} as measured, "
            f"{sum(map(operator.eq, texts[0], texts[-1]))}/{len(questions)} as the first side",
            flush=True,
        )

    if options.against:
        with serving(run, arm, checkout=options.against) as client:
            measure("earlier", partial(ask, client, arm))
    for name, flags in (("rft", ()), ("rft, int8", ("--dtype", "int8"))):
        with serving(run, arm, *flags) as client:
            measure(name, partial(ask, client, arm))
    if shutil.which("llama-server"):
        with rft.load(run.path, arm=arm) as model:
            prompts, limit = {one: model.messages(one) for one in questions}, model.max_tokens
        merged = run.path.with_name("merged")
        rft_main(["export", str(run.path), "--as", "gguf", "--to", str(merged)])
        with llama_server(in_q8_0(merged / "model.gguf"), WARM_UP, 2048, torch.get_num_threads()) as http:
            answer = partial(ask, client_for(http.base_url.join("/v1")), arm, temperature=0, max_tokens=limit)
            measure("llama.cpp", lambda question: answer(prompts[question]))


def overhead(run: RunFolder, options: argparse.Namespace) -> None:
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
    instant, arm = ("-c", SERVE_INSTANTLY), options.arm

    def request(number: int) -> None:
        """No question comes twice, so each is embedded."""
        ask(client, arm, f"{next(questions)} Ticket {number}.")

    print(f"{len(memory):,} lessons")
    if options.against:
        with serving(run, arm, program=instant, checkout=options.against) as client:
            timed("a request to the earlier release", request, REQUESTS)
    with serving(run, arm, program=instant) as client:
        page = httpx2.Client(base_url=client.base_url.join("/page/"), trust_env=False)
        timed("a request", request, REQUESTS)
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
    act(0)
    times, start = [], clocks()
    for number in range(1, count + 1):
        begun = time.perf_counter()
        act(number)
        times.append(1000 * (time.perf_counter() - begun))
    (median, slow), cpu = np.percentile(times, [50, 95]), 1000 * (clocks() - start)[1] / count
    print(f"{name}: median {median:.1f} ms, 95th percentile {slow:.1f}, mean of CPU {cpu:.1f}", flush=True)


def corrections(run: RunFolder, options: argparse.Namespace) -> None:
    arm, overrides = options.arm, options.overrides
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


def main() -> None:
    parts: dict[str, Callable[..., None]] = {one.__name__: one for one in (clients, overhead, corrections)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("run")
    parser.add_argument("overrides", nargs="*", help="for `corrections`: keys of the new run")
    parser.add_argument("--arm", default="dpo+memory")
    parser.add_argument("--against", type=Path, help="a checkout of the release that made the run")
    parser.add_argument("--questions", type=Path, help="for `clients`: a file with one on each line")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        copy = RunFolder(shutil.copytree(arguments.run, Path(folder) / "run"))
        parts[arguments.part](copy, arguments)


if __name__ == "__main__":
    main()
