"""StructuredRegex as rows for `task=regex`, and a run's patterns on strings that it never saw.

`rows SOURCE FOLDER` keeps one description of each pattern that needs no lookaround, which RE2 lacks.
`fresh RUN CONTROL...` tries each taught pattern, and each held-out answer that passed, on strings drawn from
the reference and on near misses. The reference labels those, through Python's `re`.
"""

import argparse
import csv
import json
import random
import re
import string
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from rft.core.types import Attempt
from rft.method.retrieval import best_success
from rft.runs.results.evaluation import mcnemar, wilson
from rft.runs.store.folder import RunFolder
from rft.tasks.regex import grade
from rft.tasks.regex.editing import rebuilt
from rft.tasks.regex.patterns import find_pattern, matcher
from rft.tasks.regex.wording import read_wording

SIGNS = "-,;.+:!@#_$%&*=^"
CLASSES = {
    "num": string.digits,
    "let": string.ascii_letters,
    "low": string.ascii_lowercase,
    "cap": string.ascii_uppercase,
    "spec": SIGNS,
    "any": string.digits + string.ascii_letters + SIGNS,
}
SPLITS = {"train": "train", "dev": "validation", "testi": "test"}
FRESH, SLIP = 200, 0.04
NEEDS_LOOKAROUND = re.compile(r"\b(?:and|not|contain|startwith|endwith)\(")


class Part(NamedTuple):
    """One of `options`, repeated. An option is a text or a series of parts."""

    options: list["str | list[Part]"]
    least: int = 1
    most: int | None = 1


def parse(reference: str) -> Part:
    """From the paper's notation, such as `concat(repeat(<num>,3),optional(<a>))`."""
    tokens = iter(re.findall(r"<.[^>]*>|\w+|\)", reference))

    def read(token: str) -> Part:
        if token.startswith("<"):
            return Part([*CLASSES.get(token[1:-1], token[1:-1])])
        given = iter(tokens.__next__, ")")
        if token == "const":
            return Part([one[1:-1] for one in given])
        parts, counts = [], []
        for one in given:
            if one.isdigit():
                counts.append(int(one))
            else:
                parts.append(read(one))
        if token == "or":
            return Part([[one] for one in parts])
        if token == "notcc":
            return Part([one for one in CLASSES["any"] if one not in parts[0].options])
        least, most = {"concat": (1, 1), "optional": (0, 1), "star": (0, None)}.get(token) or (
            counts[0],
            None if token == "repeatatleast" else counts[-1],
        )
        return Part([parts], least, most)

    return read(next(tokens))


def as_pattern(part: Part) -> str:
    options = (
        re.escape(one) if isinstance(one, str) else "".join(map(as_pattern, one)) for one in part.options
    )
    return f"(?:{'|'.join(options)}){{{part.least},{'' if part.most is None else part.most}}}"


def write_rows(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, split in SPLITS.items():
        described = defaultdict(list)
        with (source / f"{name}.tsv").open(newline="") as file:
            for row in csv.DictReader(file, delimiter="\t"):
                if row["neg_examples"] and not NEEDS_LOOKAROUND.search(row["regex"]):
                    described[row["regex"]].append(row)
        rows = [
            {
                "question": row["description"].strip(),
                "answer": {"match": row["pos_examples"].split(), "no_match": row["neg_examples"].split()},
                "notation": row["regex"],
            }
            for row in map(random.Random(0).choice, described.values())
        ]
        (folder / f"{split}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def drawn(part: Part, rng: random.Random, slip: float = 0) -> str:
    """A string of the reference. With the chance `slip`, a count is off by one, or a character is any."""
    count = rng.randint(part.least, part.least + 4 if part.most is None else part.most)
    count += rng.choice((-1, 1)) * (rng.random() < slip)
    chosen = rng.choices(part.options, k=max(0, count))
    return "".join(
        (rng.choice(CLASSES["any"]) if rng.random() < slip else one)
        if isinstance(one, str)
        else "".join(drawn(inner, rng, slip) for inner in one)
        for one in chosen
    )


def agrees(response: str, notation: str) -> bool:
    """With the reference, on every fresh string."""
    reference, rng = parse(notation), random.Random(0)
    theirs, own = re.compile(as_pattern(reference)), matcher(find_pattern(response) or "")
    fresh = (drawn(reference, rng, slip) for slip in (0, SLIP) for _ in range(FRESH))
    return all(own(text) == bool(theirs.fullmatch(text)) for text in fresh)


def figure(outcomes: list[bool]) -> str:
    interval = " ({:.3f}–{:.3f})".format(*wilson(sum(outcomes), len(outcomes))) if outcomes else ""
    return f"{sum(outcomes)}/{len(outcomes)}{interval}"


def report_taught(run: RunFolder) -> None:
    notations = {one.id: one.columns["notation"] for one in run.split("train")}
    tried: dict[str, list[Attempt]] = defaultdict(list)
    for one in (*run.round(1).attempts, *run.round(1).retries):
        tried[one.example_id].append(one)
    taught = list(filter(None, map(best_success, tried.values())))
    doubted = {(one.example_id, one.response): one for one in run.training_attempts() if one.grade.doubt}
    print(run.path.name, "taught, by source:", dict(Counter(one.aid for one in taught)))
    for name, some in (("taught", taught), ("doubted", doubted.values())):
        print(
            f"  {name}, and agree:", figure([agrees(one.response, notations[one.example_id]) for one in some])
        )


def report_held_out(runs: list[RunFolder]) -> None:
    """The paired tests are against the first run's trained model."""
    problems = {one.id: one for one in runs[0].split("eval")}
    arms = {f"{run.path.name}: dpo": run.arm("dpo") for run in runs} | {"base": runs[0].arm("base")}
    sides = {name: {one.example_id: one.response for one in answers} for name, answers in arms.items()}
    sides["the word list's first guess"] = {
        id: next(iter(rebuilt(read_wording(one.question))), "") for id, one in problems.items()
    }
    first = None
    for name, responses in sides.items():
        passed = [grade(responses[id], one.answer, one.question).correct for id, one in problems.items()]
        sound = [
            passes and agrees(responses[id], one.columns["notation"])
            for passes, (id, one) in zip(passed, problems.items(), strict=True)
        ]
        first = first or (passed, sound)
        cells = (
            f"{figure(own)}, p = {mcnemar(zip(own, theirs, strict=True)).p_value:.2g}"
            for own, theirs in zip((passed, sound), first, strict=True)
        )
        print("{} | its own strings: {} | fresh ones too: {}".format(name, *cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("rows", "fresh"))
    parser.add_argument("paths", type=Path, nargs="+")
    options = parser.parse_args()
    if options.action == "rows":
        write_rows(*options.paths)
        return
    runs = list(map(RunFolder, options.paths))
    for run in runs:
        report_taught(run)
    report_held_out(runs)


if __name__ == "__main__":
    main()
