"""Token sequences laid out as a tree, so that a model encodes every shared prefix once.

Sorted sequences share their prefixes with their neighbours. Writing down only what each adds to the one
before gives the tree's nodes in depth-first order. With each node at its depth as position, and a mask that
shows it only its ancestors, the model computes for it exactly what it would in any of the sequences.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq

import torch

Tokens = Sequence[int]

# The fixed cost of one more forward pass, as a number of tokens.
_PASS_COST = 48


@dataclass
class PrefixTree:
    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    paths: dict[int, list[int]] = field(default_factory=dict)
    """For each sequence, by its index in the input, the node of each of its tokens."""

    def visibility(self, device: torch.device) -> torch.Tensor:
        """`[i, j]` is True where node j is node i or one of its ancestors."""
        last_descendant = list(range(len(self.tokens)))
        for path in self.paths.values():
            for node in path:
                last_descendant[node] = max(last_descendant[node], path[-1])
        nodes = torch.arange(len(self.tokens), device=device)
        ends = torch.tensor(last_descendant, device=device)
        return (nodes[None, :] <= nodes[:, None]) & (nodes[:, None] <= ends[None, :])


def shared_length(first: Tokens, second: Tokens) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def common_length(sequences: Sequence[Tokens]) -> int:
    """The length of the prefix that all sequences share."""
    return shared_length(min(sequences, key=tuple), max(sequences, key=tuple))


def grow_trees(sequences: Sequence[Tokens], hidden_size: int) -> Iterator[PrefixTree]:
    """Trees that together hold every sequence.

    A dense mask makes attention quadratic in a tree's size, so a new tree starts where encoding the prefix
    again is cheaper than joining the current one.
    """
    # Attending to this many tokens, and being attended to by them, costs about as much as encoding one.
    break_even = 2 * hidden_size
    tree = PrefixTree()
    previous: Tokens = ()
    path: list[int] = []
    for index in sorted(range(len(sequences)), key=lambda index: tuple(sequences[index])):
        sequence = sequences[index]
        shared = shared_length(previous, sequence)
        if (len(sequence) - shared) * (len(tree.tokens) - shared) / break_even > shared + _PASS_COST:
            yield tree
            tree, shared = PrefixTree(), 0
        start = len(tree.tokens)
        tree.tokens.extend(sequence[shared:])
        tree.depths.extend(range(shared, len(sequence)))
        path = path[:shared] + list(range(start, len(tree.tokens)))
        tree.paths[index] = path
        previous = sequence
    if tree.paths:
        yield tree
