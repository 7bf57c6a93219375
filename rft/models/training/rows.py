"""Pairs and demonstrations as tokens, and the images that go with them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from rft.core.tools.calls import tools_of
from rft.core.trace_format import first_answer_span, parts_of
from rft.core.types import Demonstration, Message, PreferencePair, images_of
from rft.models.generation.chat import ChatFormat
from rft.models.generation.local.image_tokens import ImageTokens
from rft.models.generation.vision import Vision, image_inputs
from rft.models.prefix_tree import common_length, shared_length

UNSCORED = -100

Row = dict[str, Any]
"""`prompt_ids`, `chosen_ids` and, in a pair, `rejected_ids`. With images, also `rendered` and `pictures`."""


def pair_row(chat: ChatFormat, pair: PreferencePair) -> Row:
    tools = tools_of(pair.prompt)
    return _prompt(chat, pair.prompt) | {
        "chosen_ids": chat.encode_answer(pair.chosen[0]["content"], pair.chosen_token_ids, tools),
        "rejected_ids": chat.encode_answer(pair.rejected[0]["content"], pair.rejected_token_ids, tools),
    }


def demonstration_row(chat: ChatFormat, demonstration: Demonstration) -> Row:
    text, tools = demonstration.completion[0]["content"], tools_of(demonstration.prompt)
    row = _prompt(chat, demonstration.prompt) | {"chosen_ids": chat.encode_answer(text, tools=tools)}
    if demonstration.kind == "corrected" and parts_of(text):
        # The model is to learn to notice this mistake, not to make it.
        row["untrained"] = [len(chat.encode_answer(text[:end])) - 1 for end in first_answer_span(text)]
    for place in demonstration.taught_turns:
        start = len(chat.encode_prompt(demonstration.prompt[:place]))
        answer = chat.encode_answer(demonstration.prompt[place]["content"], tools=tools)
        # Some templates write an earlier turn otherwise than a model answers.
        if row["prompt_ids"][start : start + len(answer)] == answer:
            row["taught"] = [*row.get("taught", ()), [start, start + len(answer)]]
    return row


def _prompt(chat: ChatFormat, messages: Sequence[Message]) -> Row:
    row: Row = {"prompt_ids": chat.encode_prompt(messages)}
    # Not `images`: under that name TRL would take over, and process them again at every step.
    return (
        row | {"rendered": chat.render(messages), "pictures": paths}
        if (paths := images_of(messages))
        else row
    )


def with_image_tokens(row: Row, image_tokens: ImageTokens) -> Row:
    plain = {name: value for name, value in row.items() if name not in ("rendered", "pictures")}
    return plain | {"prompt_ids": image_tokens.number(row["prompt_ids"], row.get("pictures", ()))}


def labelled(row: Row) -> Row:
    """A demonstration as `SFTTrainer` takes it."""
    labels = list(row["chosen_ids"])
    start, end = row.get("untrained", (0, 0))
    labels[start:end] = [UNSCORED] * (end - start)
    rest = {name: value for name, value in row.items() if name in ("rendered", "pictures")}
    prompt = row["prompt_ids"]
    earlier = [UNSCORED] * len(prompt)
    for start, end in row.get("taught", ()):
        earlier[start:end] = prompt[start:end]
    return rest | {"input_ids": prompt + row["chosen_ids"], "labels": earlier + labels}


@dataclass(frozen=True)
class ImageCollator:
    """Adds the processor's tensors to the batch that TRL's own collator makes of the tokens."""

    collate_tokens: Callable[[list[Row]], dict[str, Any]]
    vision: Vision

    def __call__(self, rows: list[Row]) -> dict[str, Any]:
        batch = self.collate_tokens(rows)
        if not any(row["pictures"] for row in rows):
            return batch
        # A batch of pairs holds all chosen answers, then all rejected ones.
        rows = rows * (len(batch["input_ids"]) // len(rows))
        texts, images = [row["rendered"] for row in rows], [row["pictures"] for row in rows]
        inputs = self.vision.inputs(texts, images, padding=True, padding_side="right")
        # What is given per token runs on over the answer as it was at the prompt's end.
        positions = torch.arange(batch["input_ids"].shape[1])[None]
        sources = torch.minimum(positions, inputs["attention_mask"].sum(1, keepdim=True) - 1)
        for name, value in image_inputs(inputs).items():
            per_token = name.endswith(("token_type_ids", "cross_attention_mask"))
            batch[name] = value[torch.arange(len(rows))[:, None], sources] if per_token else value
        return batch


def is_mixed(rows: Sequence[Row]) -> bool:
    """Many processors take no batch in which only some prompts have images."""
    return len({"pictures" in row for row in rows}) > 1


def longest(row: Row) -> int:
    return len(row["prompt_ids"]) + max(len(row["chosen_ids"]), len(row.get("rejected_ids", ())))


def micro_batch_size(rows: Sequence[Row], batch_size: int, token_budget: int, packed: bool) -> int:
    """The most rows, dividing `batch_size`, that always keep a pass within the budget; at least 1."""

    def packed_length(row: Row) -> int:
        chosen, rejected = row["chosen_ids"], row.get("rejected_ids", ())
        return len(row["prompt_ids"]) + len(chosen) + len(rejected) - shared_length(chosen, rejected)

    if is_mixed(rows):
        return 1
    if packed:
        shared = common_length([row["prompt_ids"] for row in rows])
        costs = sorted((packed_length(row) - shared for row in rows), reverse=True)
    else:
        shared, costs = 0, [(1 + ("rejected_ids" in rows[0])) * max(map(longest, rows))] * len(rows)
    sizes = [size for size in range(1, batch_size + 1) if batch_size % size == 0]
    return max((size for size in sizes if shared + sum(costs[:size]) <= token_budget), default=1)


def passes_within(rows: Sequence[Sequence[list[int]]], token_budget: int) -> list[list[int]]:
    """The rows' places, in groups whose trees keep within the budget. A longer one goes alone.

    A row is one sequence, or a pair's two.
    """
    passes: list[list[int]] = []
    previous: list[int] = []
    used = 0
    for place in sorted(range(len(rows)), key=lambda place: rows[place][0]):
        first, *others = rows[place]
        alone = len(first) + sum(len(other) - shared_length(first, other) for other in others)
        used += alone - shared_length(previous, first)
        if not passes or used > token_budget:
            passes.append([])
            used = alone
        passes[-1].append(place)
        previous = first
    return passes
