"""TRL's `DPOTrainer`, given tokens as they were sampled and an explicit reference policy."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import DPOTrainer

from rft.prefix_tree import common_length, shared_length
from rft.training.packing import pack_forward

_REFERENCE_BATCHES = 4

TokenPair = dict[str, list[int]]
"""`prompt_ids`, `chosen_ids` and `rejected_ids`."""


class TokenTrainer(DPOTrainer):
    """Takes its pairs as tokens. Rendering them again would drop thinking, or split words differently."""

    def __init__(self, model: Any, pairs: Sequence[TokenPair], *, packed: bool, **options: Any) -> None:
        super().__init__(model=model, train_dataset=Dataset.from_list(list(pairs)), **options)
        self.remove_callback(PrinterCallback)
        self.packed = packed
        # Beside 4-bit weights TRL keeps the adapter in bfloat16, which rounds small updates away.
        for weight in self.model.parameters():
            if weight.requires_grad:
                weight.data = weight.data.float()
        if packed:
            pack_forward(self.model.get_base_model() if hasattr(self.model, "peft_config") else self.model)

    @property
    def reference_batch_size(self) -> int:
        """Without gradients, a tree's activations are freed before the next, so a batch may hold many."""
        return self.args.per_device_train_batch_size * (_REFERENCE_BATCHES if self.packed else 1)

    def _prepare_dataset(self, dataset: Dataset, *_: Any) -> Dataset:
        return dataset

    def fix_reference(self, *, without_adapter: bool, tick: Callable[[], None] = lambda: None) -> None:
        """Score every pair under the reference once, and then let the reference go.

        Left alone, TRL takes a copy of an adapter that it is given as the reference, under the name `ref`.
        """
        if without_adapter:
            self._drop_reference_adapter()
        pairs = self.train_dataset.to_list()
        # In this order, neighbours share the most.
        order = sorted(range(len(pairs)), key=lambda index: pairs[index]["prompt_ids"])
        size = self.reference_batch_size
        scores = torch.empty(2, len(pairs))
        for start in range(0, len(pairs), size):
            indices = order[start : start + size]
            batch = self._prepare_inputs(self.data_collator([pairs[index] for index in indices]))
            both = self.compute_ref_log_probs(self.model if self.ref_model is None else self.ref_model, batch)
            scores[:, indices] = torch.stack(both).float().cpu()
            tick()
        for name, column in zip(("ref_chosen_logps", "ref_rejected_logps"), scores.tolist(), strict=True):
            self.train_dataset: Dataset = self.train_dataset.add_column(name, column)
        self.precompute_ref_logps = True
        self.ref_model: Any = None
        self._drop_reference_adapter()

    def _drop_reference_adapter(self) -> None:
        if "ref" in getattr(self.model, "peft_config", ()):
            self.model.delete_adapter("ref")


class EachPass(TrainerCallback):
    """Calls `tick` after every forward and backward pass."""

    def __init__(self, tick: Callable[[], None]) -> None:
        self._tick = tick

    def on_substep_end(self, *_: Any, **__: Any) -> None:
        self._tick()

    on_step_end = on_substep_end


def longest(pair: TokenPair) -> int:
    return len(pair["prompt_ids"]) + max(len(pair["chosen_ids"]), len(pair["rejected_ids"]))


def micro_batch_size(pairs: Sequence[TokenPair], batch_size: int, token_budget: int, packed: bool) -> int:
    """The most pairs, dividing `batch_size`, that always keep a pass within the budget; at least 1."""
    if packed:
        shared = common_length([pair["prompt_ids"] for pair in pairs])
        costs = [
            sum(map(len, pair.values())) - shared - shared_length(pair["chosen_ids"], pair["rejected_ids"])
            for pair in pairs
        ]
    else:
        shared, costs = 0, [2 * max(map(longest, pairs))] * len(pairs)
    costs.sort(reverse=True)
    sizes = [size for size in range(1, batch_size + 1) if batch_size % size == 0]
    return max((size for size in sizes if shared + sum(costs[:size]) <= token_budget), default=1)
