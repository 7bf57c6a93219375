"""Running a DPO batch as a prefix tree, behind the model's forward.

TRL passes a padded batch and gets back per-token scores in the batch's shape, as it expects. In between, each
distinct prefix is encoded once, and each distinct answer token is scored once. Every loss remains TRL's.
"""

import functools
from collections import defaultdict
from typing import Any

import torch
from trl.trainer.utils import FusedCausalLMOutput

from rft.models.prefix_tree import PrefixTree, grow_trees
from rft.models.training.frozen_head import has_frozen_head, score_tokens
from rft.models.training.rows import UNSCORED
from rft.models.tree_attention import TREE_ATTENTION

_PER_TOKEN = ("log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1")


def pack_forward(model: Any) -> None:
    """Make `model`, which a `DPOTrainer` has given its fused head, run its batches as trees."""
    padded_forward = model.forward
    model.config.get_text_config()._attn_implementation = TREE_ATTENTION

    @functools.wraps(padded_forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("fused_lm_head"):
            return padded_forward(*args, **kwargs)
        tokens, labels = kwargs["input_ids"], kwargs["labels"][:, 1:]
        starts = kwargs["attention_mask"].argmax(1).tolist()
        lengths = kwargs["attention_mask"].sum(1).tolist()
        # A row's last token is scored, but nothing is predicted from it.
        rows = [
            row[start : start + length - 1]
            for row, start, length in zip(tokens.tolist(), starts, lengths, strict=True)
        ]
        targets = labels.tolist()

        scores = defaultdict(list)
        # For each position of the batch, which score is its own; those that have none are masked below.
        places = [[0] * labels.shape[1] for _ in rows]
        scored = 0
        for tree in grow_trees(rows, model.config.get_text_config().hidden_size):
            edges: dict[tuple[int, int], int] = {}
            for row, path in tree.paths.items():
                for position, edge in enumerate(
                    zip(path, targets[row][starts[row] :], strict=False), starts[row]
                ):
                    if edge[1] != UNSCORED:
                        places[row][position] = edges.setdefault(edge, scored + len(edges))
            scored += len(edges)
            for name, values in score_edges(tree, torch.tensor(list(edges), device=tokens.device)).items():
                scores[name].append(values)

        index, mask = torch.tensor(places, device=tokens.device), labels != UNSCORED
        spread = {name: torch.cat(parts)[index].masked_fill(~mask, 0) for name, parts in scores.items()}
        return FusedCausalLMOutput(**spread, label_mask=mask)

    def score_edges(tree: PrefixTree, edges: torch.Tensor) -> dict[str, torch.Tensor]:
        nodes, targets = edges.T
        inputs = {
            "input_ids": torch.tensor([tree.tokens], device=edges.device),
            "position_ids": torch.tensor([tree.depths], device=edges.device),
            "attention_mask": tree.visibility(edges.device)[None, None],
        }
        if has_frozen_head(model):
            hidden = model.base_model(**inputs, use_cache=False).last_hidden_state
            return score_tokens(model, hidden[0, nodes], targets)

        def keep_scored_nodes(_module: Any, _inputs: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[:, nodes]

        with model.base_model.register_forward_hook(keep_scored_nodes):
            output = padded_forward(**inputs, shift_labels=targets[None], fused_lm_head=True)
        return {name: output[name][0] for name in _PER_TOKEN if name in output}

    model.forward = forward
