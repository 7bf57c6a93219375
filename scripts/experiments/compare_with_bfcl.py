"""How often `task=tools` agrees with the Berkeley Function Calling Leaderboard's own checker.

It needs `pip install --no-deps bfcl-eval`. Each problem's right call is judged, and then altered copies.
"""

import argparse
import copy
import json
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rft.core.tools.calls import Call, read_calls, write_calls
from rft.runs.config.compose import load_config
from rft.runs.planning.problems import Problems

Arguments = dict[str, Any]
_CHANGES: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "another number": (int, lambda value: value + 1),
    "a number as text": (int, str),
    "an integer as 5.0": (int, float),
    "a float as 5": (float, lambda value: int(value) if value.is_integer() else value),
    "another text": (str, lambda value: f"not {value}"),
    "upper case": (str, str.upper),
    "text in a list": (str, lambda value: [value]),
    "the opposite": (bool, lambda value: not value),
    "true as 1": (bool, int),
    "a list reversed": (list, lambda value: value[::-1]),
    "a list cut short": (list, lambda value: value[:-1]),
    "a key more": (dict, lambda value: value | {"more": 1}),
}


def variants(
    call: Call, accepted: dict[str, list[Any]], rng: random.Random
) -> Iterator[tuple[str, list[Call]]]:
    def altered(changes: Arguments) -> list[Call]:
        return [Call(call.name, call.arguments | changes)]

    yield "right", [call]
    yield "another function", [Call(f"{call.name}_x", call.arguments)]
    yield "twice", [call, call]
    yield "an unknown argument", altered({"unheard_of": 1})
    plain = {
        name: [one for one in listed if one != "" and "{" not in str(one)]
        for name, listed in accepted.items()
    }
    yield "other accepted values", altered({name: rng.choice(own) for name, own in plain.items() if own})
    if call.arguments:
        gone = rng.choice(list(call.arguments))
        yield (
            "an argument left out",
            [Call(call.name, {k: v for k, v in call.arguments.items() if k != gone})],
        )
    for kind, (wanted, change) in _CHANGES.items():
        if names := [name for name, value in call.arguments.items() if type(value) is wanted]:
            yield kind, altered({(name := rng.choice(names)): change(call.arguments[name])})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="with their answers in possible_answer/")
    files, rng = parser.parse_args().files, random.Random(0)
    # That module imports every model's client, and the checker asks it only whether names keep their dots.
    models: Any = SimpleNamespace(
        MODEL_CONFIG_MAPPING=defaultdict(lambda: SimpleNamespace(underscore_to_dot=False))
    )
    sys.modules["bfcl_eval.constants.model_config"] = models
    from bfcl_eval.constants.enums import Language
    from bfcl_eval.eval_checker.ast_eval.ast_checker import ast_checker

    counts: Counter[tuple[str, bool, bool]] = Counter()
    for file in files:
        rows = {row["id"]: row for row in map(json.loads, file.read_text().splitlines())}
        problems = Problems.of(load_config({"task": "tools", "data.train": file}))
        for example in problems.everything:
            truth, (call,) = json.loads(example.aliases[0]), read_calls(example.answer)[1]
            for kind, calls in variants(call, truth[0][call.name], rng):
                given = [{one.name: copy.deepcopy(one.arguments)} for one in calls]
                tools = rows[example.columns["id"]]["function"]
                theirs = ast_checker(tools, given, truth, Language.PYTHON, file.stem, "any")["valid"]
                counts[kind, theirs, problems.task.grade(example, write_calls(calls)).correct] += 1
    agreed = sum(count for (_, theirs, ours), count in counts.items() if theirs == ours)
    right = sum(count for (_, theirs, _), count in counts.items() if theirs)
    print(f"{agreed:,} of {counts.total():,} verdicts agree. BFCL accepts {right:,}.")
    for (kind, theirs, ours), count in sorted(counts.items()):
        if theirs != ours:
            print(f"  {count:>4}  {kind}: only {'rft' if ours else 'BFCL'} accepts")


if __name__ == "__main__":
    main()
