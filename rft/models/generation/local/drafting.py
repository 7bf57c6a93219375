"""Guessing how a response goes on, by copying from its prompt, from itself and from earlier responses.

A pass over a few tokens costs little more than a pass over one. So the model is given a tree of guesses,
and each that it would have written itself saves a pass. A guess never decides a token.
"""

import heapq
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MOST_GUESSES = 24
# The fixed cost of a pass, as a number of tokens.
_PASS_COST = 32
_RECENT_TOKENS = 4096
_QUESTION_TOKENS = 40
_QUESTION_WEIGHT = 8.0
# The log-weight of a place in the text, for each of the tokens before it that is as in the response.
_LIKENESS = np.array([0.5, 0.5, 0.5, 0.5, 0.7, 1.0, 1.5, 0.0])
_CONTEXT = len(_LIKENESS)
_UNSEEN_WEIGHT = 6.0
_GRADES = 10


@dataclass
class Draft:
    """A tree. Its root, node 0, is the response's last token, and the others are guesses."""

    tokens: list[int]
    paths: list[list[int]] = field(default_factory=lambda: [[0]])
    """For each node, the nodes from the root to it."""
    children: dict[tuple[int, int], int] = field(default_factory=dict)
    """By parent and token."""
    grades: list[int] = field(default_factory=lambda: [0])
    """How likely each guess seemed, given its parent."""

    def grow(self, parent: int, token: int, grade: int = 0) -> int:
        node = self.children[parent, token] = len(self.tokens)
        self.tokens.append(token)
        self.paths.append([*self.paths[parent], node])
        self.grades.append(grade)
        return node


class Drafter:
    """Counts how often its guesses hold, and so stops making those that do not pay."""

    def __init__(self) -> None:
        self._recent = np.full(_CONTEXT + 1, -1)
        self._tried = [4.0] * _GRADES
        self._held = [4 * (grade + 0.5) / _GRADES for grade in range(_GRADES)]

    def draft(
        self, prompt: list[int], written: list[int], room: int, rows: int, stops: Collection[int]
    ) -> Draft:
        """For one of `rows` responses that share a pass. `room` more tokens may be written."""
        draft = Draft([(written or prompt)[-1]])
        # A guess costs one token, and if it holds, saves that and its row's share of a pass.
        least = rows / (rows + _PASS_COST)
        most = min(MOST_GUESSES, 8 * _PASS_COST // rows)
        if most < 2:
            return draft
        text = np.concatenate([self._recent, prompt, written or np.empty(0, int)])
        question, end = set(prompt[-_QUESTION_TOKENS:]), text[-_CONTEXT:].tolist()
        windows = sliding_window_view(text, _CONTEXT + 1)
        frontier: list[tuple[float, int, int, int]] = []
        node, chance = 0, 1.0
        while len(draft.tokens) <= most:
            if len(draft.paths[node]) < room:
                context = [*end, *(draft.tokens[one] for one in draft.paths[node][1:])][-_CONTEXT:]
                for token, share in _continuations(windows, context, question).items():
                    grade = int(share * _GRADES)
                    own = chance * (self._held[grade] / self._tried[grade] if grade else share)
                    if own > least and token >= 0 and token not in stops:
                        heapq.heappush(frontier, (-own, node, token, grade))
            if not frontier:
                break
            negated, parent, token, grade = heapq.heappop(frontier)
            node, chance = draft.grow(parent, token, grade), -negated
        return draft

    def learn(self, draft: Draft, node: int, token: int) -> None:
        """The model wrote `token` after `node`."""
        for (parent, guess), child in draft.children.items():
            if parent == node:
                self._tried[draft.grades[child]] += 1
                self._held[draft.grades[child]] += guess == token

    def remember(self, prompt: list[int], response: list[int]) -> None:
        self._recent = np.concatenate([self._recent, prompt[-_CONTEXT:], response])[-_RECENT_TOKENS:]


def _continuations(windows: np.ndarray, context: list[int], question: set[int]) -> dict[int, float]:
    """What has followed the context's last token, with its share of the weight."""
    alike = windows[windows[:, -2] == context[-1]]
    weights: dict[int, float] = {}
    likeness = np.exp((alike[:, :-1] == context) @ _LIKENESS)
    for token, weight in zip(alike[:, -1].tolist(), likeness.tolist(), strict=True):
        weights[token] = weights.get(token, 0) + weight * (_QUESTION_WEIGHT if token in question else 1)
    total = sum(weights.values()) + _UNSEEN_WEIGHT
    return {token: weight / total for token, weight in weights.items()}
