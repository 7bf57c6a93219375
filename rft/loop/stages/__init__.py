"""A round's stages, each from the files before it to its own. A stage whose file exists is done."""

from rft.loop.stages.attempts import retry, sample
from rft.loop.stages.lessons import credit, reflect, remember, retrieve
from rft.loop.stages.measuring import evaluate, finish, measure_untrained
from rft.loop.stages.start import remember_answers
from rft.loop.stages.teaching import demonstrate, pair, train
from rft.loop.stages.waves import explore

__all__ = [
    "credit",
    "demonstrate",
    "evaluate",
    "explore",
    "finish",
    "measure_untrained",
    "pair",
    "reflect",
    "remember",
    "remember_answers",
    "retrieve",
    "retry",
    "sample",
    "train",
]
