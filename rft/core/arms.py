"""The arms: the ways of answering that a run measures. Each is some weights, with or without the memory."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Arm:
    name: str
    weights: Literal["base", "earlier", "trained"]
    """`earlier` is the adapter that `from_run` brings."""
    with_memory: bool
    description: str

    @property
    def is_trained(self) -> bool:
        return self.weights == "trained"

    @property
    def is_baseline(self) -> bool:
        """What the other arms are compared with."""
        return self.weights == "base" and not self.with_memory

    @property
    def untrained(self) -> "Arm":
        """The arm that this one equals where there is no adapter."""
        return MEMORY if self.with_memory else BASE


BASE = Arm("base", "base", False, "the base model")
PREVIOUS = Arm("previous", "earlier", False, "the earlier run's model")
MEMORY = Arm("memory", "base", True, "the base model with the memory")
DPO = Arm("dpo", "trained", False, "the trained model alone")
DPO_MEMORY = Arm("dpo+memory", "trained", True, "the trained model with the memory")

ARMS = {arm.name: arm for arm in (BASE, PREVIOUS, MEMORY, DPO, DPO_MEMORY)}
DELIVERED = tuple(arm.name for arm in ARMS.values() if arm.weights != "earlier")
"""Those that can be loaded, exported and recommended."""
