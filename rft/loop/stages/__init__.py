"""A round's stages, each from the files before it to its own. A stage whose file exists is done."""

from rft.loop.stages.attempts import check, join
from rft.loop.stages.definitions import define
from rft.loop.stages.lessons import reflect, remember
from rft.loop.stages.measuring import evaluate, finish, measure_untrained
from rft.loop.stages.start import remember_answers
from rft.loop.stages.teaching import demonstrate, pair, train

__all__ = [
    "check",
    "define",
    "demonstrate",
    "evaluate",
    "finish",
    "join",
    "measure_untrained",
    "pair",
    "reflect",
    "remember",
    "remember_answers",
    "train",
]
