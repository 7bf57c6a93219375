"""Replay a stream of new questions to `rft serve` with a fallback, in periods with `from_run` between them.

RUN is a finished run on `builtin:house_rules` or its large twin. The stream comes from the same generator,
and repeats none of the run's problems. By default the fallback is a perfect one: a local stand-in that
replies with the generator's query. Every period's run is kept in OUT, so the benchmark can be resumed.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rft.core.types import Example
from rft.data.generated.house_rules import HOUSES, problems
from rft.report.charts import Chart, Point, Series
from rft.report.page import environment
from rft.runs.planning.problems import Problems
from rft.runs.results.confidence import calibration_of
from rft.runs.results.evaluation import wilson
from rft.runs.store.answer_settings import stored_config
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_splits
from scripts.benchmarks.serve import CLIENTS, serving

ARM, STAND_IN = "dpo", "stand-in"
TITLE = "The share that needed the fallback, and the precision of the rest"
# Those of the report's style sheet that a chart needs.
RULES = r"^(?::root|\.s\d|svg|polyline|\.grid|\.whisker|\.marker|\.chart \.)[^{]*\{[^}]*\}"
FRAME = """\
<svg xmlns="http://www.w3.org/2000/svg" width="520" height="270" font-family="sans-serif">
<style><![CDATA[{style}]]></style><rect width="100%" height="100%" style="fill: var(--paper)"/>
<g class="chart"><text class="label" x="12" y="22">{title}</text>
<svg x="50" y="46" width="370" height="175"{drawing}</g></svg>
"""


def new_questions(run: RunFolder, count: int) -> list[Example]:
    """The generator keeps the queries of its validation split apart from those of the split drawn on here."""
    data, splits = stored_config(run).data, stored_splits(run)
    known = {one.answer for one in (*splits.train, *splits.validation, *splits.eval)}
    drawn = problems.generate(HOUSES[str(data.train)], "eval", len(known) + count, data.seed)
    return [one for one in drawn if one.answer not in known][:count]


@contextmanager
def perfect_fallback(stream: Sequence[Example]) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
            query = next(one.answer for one in stream if asked["content"].endswith(one.question))
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": query}}]}).encode())

    class Server(ThreadingHTTPServer):
        request_queue_size = 2 * CLIENTS

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def replay(run: RunFolder, questions: Sequence[Example], flags: Sequence[str]) -> list[dict]:
    with serving(run, ARM, *flags) as client, ThreadPoolExecutor(CLIENTS) as pool:

        def ask(one: Example) -> dict:
            turns: list = [{"role": "user", "content": one.question}]
            reply = client.chat.completions.create(model=ARM, messages=turns)
            text, by = reply.choices[0].message.content or "", reply.to_dict()["answered_by"]
            return {"question": one.question, "response": text, "answered_by": by}

        replies = list(pool.map(ask, questions))
    with Problems.of(stored_config(run), stored_splits(run)) as graded:
        return [
            reply | {"correct": graded.task.grade(one, reply["response"]).correct}
            for one, reply in zip(questions, replies, strict=True)
        ]


def point(period: int, outcomes: Sequence[bool]) -> list[Point]:
    count, total = sum(outcomes), len(outcomes)
    return [Point(period, count / total, wilson(count, total), f"{count}/{total}")] if total else []


def sum_up(periods: Sequence[list[dict]], plot: Path) -> None:
    lines: dict[str, list[Point]] = {"precision": [], "fallback": []}
    for number, replies in enumerate(periods, 1):
        lines["precision"] += point(number, [one["correct"] for one in replies if one["answered_by"] == ARM])
        lines["fallback"] += point(number, [one["answered_by"] != ARM for one in replies])
    for name, points in lines.items():
        print(f"{name}:", *(f"period {one.x}: {one.note} {one.interval};" for one in points))
    chart = Chart([Series(name, 3 - at, [own]) for at, (name, own) in enumerate(lines.items())], rounds=True)
    macros = environment().get_template("charts.html.jinja").module
    figure = str(vars(macros)["lines"](chart, TITLE, "period"))
    drawing = figure[figure.index("<svg") + len("<svg") : figure.rindex("</div>")]
    rules = re.findall(RULES, str(environment().globals["style"]), re.M)
    plot.write_text(FRAME.format(style="\n".join(rules), title=TITLE, drawing=drawing), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("out", metavar="OUT", type=Path)
    parser.add_argument("overrides", nargs="*", help="keys for each from_run")
    parser.add_argument("--periods", type=int, default=3)
    parser.add_argument("--questions", type=int, default=100, help="in each period")
    parser.add_argument("--precision", default="0.9")
    parser.add_argument("--fallback-url", help="a real fallback, in place of the stand-in")
    parser.add_argument("--fallback-model", default=STAND_IN)
    given = parser.parse_intermixed_args()
    size, periods = given.questions, []
    stream = new_questions(RunFolder(given.run), given.periods * size)
    if len(stream) < given.periods * size:
        parser.error(f"The generator has only {len(stream)} new questions. Lower --questions.")
    runs = [RunFolder(given.out / f"period-{number}") for number in range(1, given.periods + 1)]
    if not runs[0].path.exists():
        shutil.copytree(given.run, runs[0].path)
    with perfect_fallback(stream) as url:
        flags = ["--precision", given.precision, "--fallback-model", given.fallback_model]
        flags += ["--fallback-url", given.fallback_url or url]
        for at, run in enumerate(runs):
            if not run.summary.exists():
                keys = [f"from_run={runs[at - 1].path}", f"run_dir={run.path}", *given.overrides]
                subprocess.run([sys.executable, "-m", "rft", "train", *keys], check=True)
            if not (file := run.path.with_suffix(".json")).exists():
                # A precision that cannot be had is refused here, where the reason is seen.
                if calibration := calibration_of(run.calibration.read(), ARM):
                    calibration.threshold(float(given.precision))
                file.write_text(json.dumps(replay(run, stream[at * size : (at + 1) * size], flags)))
            periods.append(json.loads(file.read_text()))
    sum_up(periods, given.out / "fallback.svg")


if __name__ == "__main__":
    main()
