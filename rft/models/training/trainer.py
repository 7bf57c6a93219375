"""TRL's trainers, given tokens as they were sampled and, for DPO, an explicit reference policy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import DPOTrainer, SFTTrainer

from rft.models.fused_lora import fuse_adapters
from rft.models.generation.vision import Vision
from rft.models.training.packing import pack_forward
from rft.models.training.protocol import OnStep
from rft.models.training.rows import ImageCollator, Row, labelled, passes_within

_REFERENCE_BATCHES = 4


class TokenTrainer(DPOTrainer):
    """Takes its pairs as tokens. Rendering them again would drop thinking, or split words differently.

    With a `token_budget`, each batch takes as many passes as its own pairs need.
    """

    def __init__(
        self,
        model: Any,
        pairs: Sequence[Row],
        *,
        packed: bool,
        token_budget: int | None = None,
        vision: Vision | None = None,
        **options: Any,
    ) -> None:
        learned = _adapter_weights(model)
        super().__init__(model=model, train_dataset=_dataset(pairs), **options)
        self.packed, self._token_budget = packed, token_budget
        _fit_out(self, vision, learned)

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Any:
        """TRL's terms are means over a pass, so each is weighted by the pass's share of the batch."""
        step = super().training_step
        if self._token_budget is None:
            return step(model, inputs, num_items_in_batch)
        sequences, weights, loss = _unpadded(inputs), list(self.loss_weights), 0.0
        count = len(sequences) // 2
        chosen_tokens = inputs["completion_mask"][:count].sum(1).tolist()
        for pairs in passes_within([sequences[at::count] for at in range(count)], self._token_budget):
            shares = {"sft": sum(chosen_tokens[at] for at in pairs) / sum(chosen_tokens)}
            self.loss_weights: list[float] = [
                weight * shares.get(kind, len(pairs) / count)
                for kind, weight in zip(self.loss_types, weights, strict=True)
            ]
            both = pairs + [count + at for at in pairs]
            own = {name: value[pairs if len(value) == count else both] for name, value in inputs.items()}
            loss += step(model, own, num_items_in_batch)
            # What TRL logs is the mean of these, in which each pair is to count once.
            for logged in self._metrics["train"].values():
                logged += logged[-1:] * (len(pairs) - 1)
        self.loss_weights = weights
        return loss

    @property
    def reference_batch_size(self) -> int:
        """Without gradients, a tree's activations are freed before the next, so a batch may hold many."""
        return self.args.per_device_train_batch_size * (_REFERENCE_BATCHES if self.packed else 1)

    @property
    def reference_passes(self) -> int:
        return math.ceil(len(self.train_dataset) / self.reference_batch_size / self.args.world_size)

    def _prepare_dataset(self, dataset: Dataset, *_: Any) -> Dataset:
        return dataset

    def fix_reference(self, *, without_adapter: bool, tick: Callable[[], None] = lambda: None) -> None:
        """Score every pair under the reference once, and then let the reference go.

        Left alone, TRL takes a copy of an adapter that it is given as the reference, under the name `ref`.
        """
        if without_adapter:
            self.drop_reference_adapter()
        pairs = self.train_dataset.to_list()
        # In this order, neighbours share the most.
        order = sorted(range(len(pairs)), key=lambda index: pairs[index]["prompt_ids"])
        size = self.reference_batch_size
        scores = torch.zeros(2, len(pairs), device=self.accelerator.device)
        for start in range(0, len(pairs), size)[self.args.process_index :: self.args.world_size]:
            indices = order[start : start + size]
            batch = self._prepare_inputs(self.data_collator([pairs[index] for index in indices]))
            both = self.compute_ref_log_probs(self.model if self.ref_model is None else self.ref_model, batch)
            scores[:, indices] = torch.stack(both).float()
            tick()
        if self.args.world_size > 1:
            torch.distributed.all_reduce(scores)
        for name, column in zip(("ref_chosen_logps", "ref_rejected_logps"), scores.tolist(), strict=True):
            self.train_dataset: Dataset = self.train_dataset.add_column(name, column)
        self.precompute_ref_logps = True
        self.ref_model: Any = None
        self.drop_reference_adapter()

    def drop_reference_adapter(self) -> None:
        if "ref" in getattr(self.model, "peft_config", ()):
            self.model.delete_adapter("ref")


class TokenSftTrainer(SFTTrainer):
    """With a `token_budget`, each batch takes as many passes as its own rows need."""

    def __init__(
        self,
        model: Any,
        rows: Sequence[Row],
        *,
        packed: bool,
        token_budget: int | None = None,
        vision: Vision | None = None,
        **options: Any,
    ) -> None:
        learned = _adapter_weights(model)
        super().__init__(model=model, train_dataset=_dataset(list(map(labelled, rows))), **options)
        self.packed, self._token_budget = packed, token_budget
        _fit_out(self, vision, learned)

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Any:
        """TRL divides each pass's loss by the whole batch's tokens, so the passes add up to one."""
        step = super().training_step
        if self._token_budget is None:
            return step(model, inputs, num_items_in_batch)
        passes = passes_within([[sequence] for sequence in _unpadded(inputs)], self._token_budget)
        return sum(
            step(model, {name: value[rows] for name, value in inputs.items()}, num_items_in_batch)
            for rows in passes
        )


def _unpadded(inputs: dict[str, Any]) -> list[list[int]]:
    return list(map(list, map(compress, inputs["input_ids"].tolist(), inputs["attention_mask"].tolist())))


def _dataset(rows: Sequence[Row]) -> Dataset:
    # The first row decides the columns.
    blank = {"rendered": "", "pictures": []} if any("pictures" in row for row in rows) else {}
    return Dataset.from_list([blank | row for row in rows])


def _adapter_weights(model: Any) -> dict[str, torch.Tensor]:
    return {name: weight.data for name, weight in model.named_parameters() if ".lora_" in name}


def _fit_out(trainer: Any, vision: Vision | None, learned: dict[str, torch.Tensor]) -> None:
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_FrozenInputs())
    # Beside 4-bit weights TRL rounds the adapter to bfloat16, and with it every small update.
    for name, weight in trainer.model.named_parameters():
        if weight.requires_grad:
            weight.data = learned.get(name, weight.data).to(weight.device, torch.float32)
    if trainer.packed:
        model = trainer.model
        pack_forward(model.get_base_model() if hasattr(model, "peft_config") else model)
        fuse_adapters(model)
    if vision and "pictures" in trainer.train_dataset.column_names:
        trainer.args.remove_unused_columns = False
        trainer.data_collator = ImageCollator(trainer.data_collator, vision)


class _FrozenInputs(TrainerCallback):
    """Checkpointing asks for every input's gradient, and so for a backward pass through the vision tower."""

    def on_train_begin(self, args: Any, _state: Any, _control: Any, model: Any, **_: Any) -> None:
        options = getattr(args, "activation_checkpointing_kwargs", None) or {}
        if args.activation_checkpointing and not options.get("use_reentrant"):
            model.disable_input_require_grads()


@dataclass
class Watcher(TrainerCallback):
    """Calls `tick` after every forward and backward pass, and `on_step` with each optimizer step's log."""

    tick: Callable[[], None]
    on_step: OnStep

    def on_substep_end(self, *_: Any, **__: Any) -> None:
        self.tick()

    on_step_end = on_substep_end

    def on_log(self, _args: Any, state: Any, _control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" in logs:
            self.on_step(logs | {"step": state.global_step})
