"""What a lesson's record is worth, and when it is bad enough to retire the lesson.

Effects are noisy and shared: lessons are shown together, so a good one is now and then debited and a bad
one credited. Demotion is therefore quick but bounded, and retirement waits for clear evidence.
"""

from rft.core.types import Lesson

# Neighbouring questions differ by about 0.02 to 0.1 in similarity, so one net harm loses to the closer
# neighbours and two lose to most. Promotion is slight, or one much-used lesson would crowd out the rest.
MAX_DEMOTION = 0.3
MAX_PROMOTION = 0.02
PRIOR_EFFECTS = 3
"""Effects of nought that every record starts with, so that its first real one does not count in full."""

RETIRE_NET_HARM = 3
RETIRE_HARM_RATIO = 2


def record_term(lesson: Lesson) -> float:
    """What is added to similarity: between -MAX_DEMOTION and MAX_PROMOTION."""
    balance = (lesson.helpful - lesson.harmful) / (lesson.helpful + lesson.harmful + PRIOR_EFFECTS)
    return balance * (MAX_PROMOTION if balance > 0 else MAX_DEMOTION)


def clearly_harmful(helpful: int, harmful: int) -> bool:
    return harmful - helpful >= RETIRE_NET_HARM and harmful >= RETIRE_HARM_RATIO * helpful
