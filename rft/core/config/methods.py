"""What each `method` does. A new control is one more row."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Method:
    remembers: bool = False
    """Keeps cases in a memory, and retries with them."""
    reflects: bool = False
    """Has the reflector write lessons."""
    retrieves_at_random: bool = False
    trains: bool = True
    imitates_answers: bool = False
    """Samples nothing, and trains on the data's answers."""


METHODS = {
    "reflect": Method(remembers=True, reflects=True),
    "memory_only": Method(remembers=True, reflects=True, trains=False),
    "cases_only": Method(remembers=True),
    "plain_dpo": Method(),
    "random_lessons": Method(remembers=True, reflects=True, retrieves_at_random=True),
    "sft_gold": Method(imitates_answers=True),
}
DEFAULT_METHOD = next(iter(METHODS))
