"""A run's recommended arm beside that of each control, on the same held-out problems, by the paired test.

A control is a run, or a folder that `scripts/benchmarks/grpo.py` wrote.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

from rft.core.disk.files import RecordStream
from rft.core.types import Attempt
from rft.report.curves import solved_curve
from rft.runs.results.evaluation import compare, wilson
from rft.runs.store.answer_settings import finished_summary
from rft.runs.store.folder import RunFolder


@dataclass
class Side:
    name: str
    answers: list[Attempt]
    curve: list[tuple[float, float]]
    """Training problems solved, by samples drawn."""


def sides_of(path: Path, every_arm: bool = False, arm: str | None = None) -> list[Side]:
    run = RunFolder(path)
    if not run.config.exists():
        steps = [json.loads(file.read_text()) for file in sorted(path.glob("steps/*.json"))]
        curve, solved = [(0.0, 0.0)], set()
        for step in steps:
            solved.update(step["solved"])
            curve.append((curve[-1][0] + step["samples"], len(solved)))
        return [Side(path.name, list(RecordStream(path / "eval.jsonl", Attempt)), curve)]
    summary = finished_summary(run)
    first = arm or str(summary.recommended)
    curve = [(point.x, point.y) for point in solved_curve(summary.rounds)]
    others = [name for name in summary.eval if every_arm and name != first]
    return [Side(f"{path.name}: {name}", list(run.arm(name)), curve) for name in (first, *others)]


def new_templates(run: RunFolder, train: Path, held_out: Path) -> set[str]:
    """The held-out problems whose `template` no training row has."""
    old, new = ([json.loads(line) for line in file.read_text().splitlines()] for file in (train, held_out))
    seen = {row["template"] for row in old}
    questions = {row["question"].strip() for row in new if row["template"] not in seen}
    return {one.id for one in run.split("eval") if one.question in questions}


def figure(answers: list[Attempt]) -> str:
    correct = sum(one.grade.correct for one in answers)
    return "{}/{} ({:.3f}–{:.3f})".format(correct, len(answers), *wilson(correct, len(answers)))


def plot(sides: list[Side], path: Path) -> None:
    from matplotlib.figure import Figure

    chart = Figure(figsize=(7, 3.6), layout="constrained")
    axes = chart.subplots()
    for side in sides:
        if side.curve:
            axes.plot(*zip(*side.curve, strict=True), label=side.name.partition(":")[0])
    axes.set(xlabel="samples drawn", ylabel="training problems solved", xlim=0, ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    chart.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("controls", type=Path, nargs="*")
    parser.add_argument("--arm", help="the run's, in place of the recommended one")
    parser.add_argument("--templates", type=Path, nargs=2, metavar=("TRAIN", "HELD_OUT"))
    parser.add_argument("--plot", type=Path, help="an image of problems solved by samples; needs matplotlib")
    options = parser.parse_args()
    own = sides_of(options.run, every_arm=True, arm=options.arm)
    controls = [side for path in options.controls for side in sides_of(path)]
    new = new_templates(RunFolder(options.run), *options.templates) if options.templates else None
    for side in (*own, *controls):
        if [one.example_id for one in side.answers] != [one.example_id for one in own[0].answers]:
            raise SystemExit(f"{side.name} was measured on other problems than {options.run}.")
        samples, solved = side.curve[-1] if side.curve else (0, 0)
        cells = [side.name, f"{samples:,.0f} samples", f"{solved:,.0f} solved", figure(side.answers)]
        cells += [figure([one for one in side.answers if one.example_id in new])] if new else []
        print(*cells, f"p = {compare(side.answers, own[0].answers).p_value:.2g}", sep=" | ")
    if options.plot:
        plot([own[0], *controls], options.plot)


if __name__ == "__main__":
    main()
