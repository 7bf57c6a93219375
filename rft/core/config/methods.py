"""What each `method` does. A new control is one more row."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Method:
    remembers: bool = False
    """Keeps cases in a memory, and retries with them."""
    reflects: bool = False
    """Has the reflector write lessons."""
    practises: bool = False
    """Makes up problems, and trains on them too."""
    retrieves_at_random: bool = False
    trains: bool = True
    imitates_answers: bool = False
    """Samples nothing, and trains on the data's answers."""
    imitates_successes: bool = False
    """Trains on the correct responses that were found, and on no pairs."""
    retries_unaided: bool = False
    """Fills the memory, but shows it only when measuring."""
    repairs_alone: bool = False
    """Has the task mend its failed samples, though it has no memory."""
    fixed_cases: int = 0
    """Shows every problem this many of the first cases, in place of its nearest."""

    @property
    def imitates(self) -> bool:
        return self.imitates_answers or self.imitates_successes

    @property
    def practises_blind(self) -> bool:
        """Without mistakes or lessons to go by."""
        return self.practises and not self.remembers

    @property
    def retries_with_memory(self) -> bool:
        return self.remembers and not self.retries_unaided

    @property
    def repairs(self) -> bool:
        return self.retries_with_memory or self.repairs_alone

    @property
    def needs_waves(self) -> bool:
        """It is a control for a part of them."""
        return self.retries_unaided or self.repairs_alone


METHODS = {
    "reflect": Method(remembers=True, reflects=True, practises=True),
    "memory_only": Method(remembers=True, reflects=True, practises=True, trains=False),
    "cases_only": Method(remembers=True, practises=True),
    "plain_dpo": Method(),
    "random_lessons": Method(remembers=True, reflects=True, practises=True, retrieves_at_random=True),
    "sft_gold": Method(imitates_answers=True),
    "blind_practice": Method(imitates_answers=True, practises=True),
    "rejection_sampling": Method(imitates_successes=True),
    "rejection_repair": Method(imitates_successes=True, repairs_alone=True),
    "cases_sft": Method(remembers=True, imitates_successes=True),
    "no_waves": Method(remembers=True, retries_unaided=True, trains=False),
    "fixed_examples": Method(remembers=True, retries_unaided=True, trains=False, fixed_cases=8),
}
DEFAULT_METHOD = next(iter(METHODS))
