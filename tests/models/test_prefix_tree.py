import torch
from hypothesis import given
from hypothesis import strategies as st

from rft.models.prefix_tree import common_length, grow_trees

sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=40), min_size=1, max_size=12)


@given(sequences, st.sampled_from([1, 1000]))
def test_each_token_sees_exactly_its_own_prefix(rows, hidden_size):
    seen = []
    for tree in grow_trees(rows, hidden_size):
        mask = tree.visibility(torch.device("cpu"))
        for row, path in tree.paths.items():
            seen.append(row)
            assert [tree.tokens[node] for node in path] == rows[row]
            for depth, node in enumerate(path):
                assert tree.depths[node] == depth
                assert mask[node].nonzero().flatten().tolist() == path[: depth + 1]
    assert sorted(seen) == list(range(len(rows)))


@given(sequences)
def test_a_small_tree_holds_each_distinct_prefix_once(rows):
    (tree,) = grow_trees(rows, 1000)
    assert len(tree.tokens) == len({tuple(row[: end + 1]) for row in rows for end in range(len(row))})
    shared = common_length(rows)
    assert len({tuple(row[:shared]) for row in rows}) == 1
    assert len({tuple(row[: shared + 1]) for row in rows}) > 1 or all(len(row) == shared for row in rows)


def test_long_unrelated_sequences_get_trees_of_their_own():
    assert len(list(grow_trees([[token] * 500 for token in range(4)], 576))) == 4
