"""A local judge and vLLM take turns on the GPU, of which vLLM asks for nearly all."""

from collections.abc import Callable
from typing import Literal

Side = Literal["judge", "vllm"]

# One for the process, as the GPU is.
_present: dict[Side, set[Callable[[], None]]] = {"judge": set(), "vllm": set()}


def take_turn(side: Side, leave: Callable[[], None]) -> None:
    """`leave` is called when the other side's turn comes. Whoever has left loads again when next asked."""
    send_away("vllm" if side == "judge" else "judge")
    _present[side].add(leave)


def send_away(side: Side) -> None:
    while _present[side]:
        _present[side].pop()()
