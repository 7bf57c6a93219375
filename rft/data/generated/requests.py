"""The quickstart's data: plain requests, to be turned into transformation calls.

"Paint object 2 red and move object 1 to the left" becomes
`change_color(obj2, red); change_position(obj1, left)`. Each split has wordings of its own, so a model must
learn the mapping and not the sentences, and with hundreds of calls to combine, copying a neighbour fails.
"""

import random
from collections.abc import Mapping

from rft.core.identity import derive_seed, problem_id
from rft.core.types import Example

_OBJECTS = range(1, 7)
_TWO_CALL_SHARE = 0.6

VALUES = {
    "change_color": ("red", "blue", "green", "yellow", "purple", "brown", "gray", "cyan"),
    "change_size": ("small", "medium", "large"),
    "change_material": ("glass", "metal", "rubber"),
    "change_shape": ("cube", "sphere", "cylinder"),
    "change_position": ("left", "right", "front", "back"),
}

_WORDINGS: dict[str, dict[str, tuple[str, ...]]] = {
    "train": {
        "change_color": ("paint {} {}", "color {} {}", "make {} {}"),
        "change_size": ("resize {} to {}", "make {} {}", "set {} to {}"),
        "change_material": ("make {} out of {}", "turn {} into {}", "rebuild {} in {}"),
        "change_shape": ("turn {} into a {}", "reshape {} as a {}", "make {} a {}"),
        "change_position": ("move {} to the {}", "shift {} to the {}", "put {} at the {}"),
    },
    "validation": {
        "change_color": ("tint {} {}", "stain {} {}"),
        "change_size": ("adjust {} to {}", "rescale {} as {}"),
        "change_material": ("recast {} in {}", "convert {} to {}"),
        "change_shape": ("convert {} to a {}", "form {} into a {}"),
        "change_position": ("drag {} to the {}", "send {} to the {}"),
    },
    "eval": {
        "change_color": ("dye {} {}", "repaint {} in {}"),
        "change_size": ("scale {} to {}", "let {} be {}"),
        "change_material": ("remake {} from {}", "switch {} to {}"),
        "change_shape": ("morph {} into a {}", "mold {} into a {}"),
        "change_position": ("slide {} to the {}", "push {} to the {}"),
    },
}


def generate(split: str, count: int, seed: int) -> list[Example]:
    """`count` distinct problems of a split. A larger count starts with a smaller one's problems."""
    rng = random.Random(derive_seed("requests", split, seed))
    examples: dict[str, Example] = {}
    while len(examples) < count:
        question, answer = _request(rng, _WORDINGS[split])
        identity = problem_id(question)
        origin = f"builtin:requests/{split}:{len(examples) + 1}"
        examples.setdefault(identity, Example(id=identity, question=question, answer=answer, origin=origin))
    return list(examples.values())


def _request(rng: random.Random, wordings: Mapping[str, tuple[str, ...]]) -> tuple[str, str]:
    size = 2 if rng.random() < _TWO_CALL_SHARE else 1
    phrases, calls = [], []
    for function, number in zip(rng.sample(list(VALUES), size), rng.sample(_OBJECTS, size), strict=True):
        value = rng.choice(VALUES[function])
        phrases.append(rng.choice(wordings[function]).format(f"object {number}", value))
        calls.append(f"{function}(obj{number}, {value})")
    return " and ".join(phrases).capitalize() + ".", "; ".join(calls)
