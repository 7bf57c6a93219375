"""Two ways to sample a transformers model, which give the same tokens.

`decode_shared` encodes shared prefixes once, keeps a request's samples in one row until they differ, checks
drafts, drops finished rows and admits new ones. `decode_plain` is batched `generate`, for any other model.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from transformers import GenerationConfig

from rft.models.generation.local.drafting import MOST_GUESSES, Draft, Drafter
from rft.models.generation.local.picking import Job, Sample, pick_tokens
from rft.models.generation.local.prompt_store import PromptStore, bytes_per_token
from rft.models.generation.local.shared_cache import SharedPrefixCache
from rft.models.prefix_tree import common_length
from rft.models.sizing import Shape

_HOST_CACHE_BYTES = (2**30, 2**32)
_GPU_CACHE_SHARE = 0.6
_HOST_BATCH_TOKENS = 16_384

Row = tuple[Job, list[Sample]]
_Branch = tuple[Row, list[int]]
"""With the nodes of its draft that it went through."""


@dataclass
class Recent:
    """What a model's calls leave for its later ones. It must go when the weights change."""

    store: PromptStore
    drafter: Drafter = field(default_factory=Drafter)

    @classmethod
    def of(cls, model: Any) -> "Recent":
        spare = _cache_budget(model) // 4 if model.device.type == "cuda" else _host_budget(model)
        return cls(PromptStore(model, min(spare, _host_budget(model) // 2)))


@torch.inference_mode()
def decode_shared(
    model: Any, jobs: Sequence[Job], stop_ids: Collection[int], max_rows: int, recent: Recent | None = None
) -> Iterator[Job]:
    recent = recent or Recent(PromptStore(model, 0))
    prompts = [job.prompt for job in jobs]
    shared = min(common_length(prompts), min(map(len, prompts)) - 1)
    max_length = max(len(job.prompt) + job.max_tokens for job in jobs) - shared + MOST_GUESSES
    affordable = _cache_budget(model) // (max_length * bytes_per_token(model))
    demand = [len(job.samples) for job in jobs]
    max_rows = max(min(max_rows, affordable, sum(demand)), max(demand))
    cache = SharedPrefixCache(model, prompts[0][:shared], max_rows, max_length, recent.store)

    # Neighbours in this order share the most.
    waiting = deque(sorted(jobs, key=lambda job: job.prompt))
    rows: list[Row] = []
    while rows or waiting:
        # A row is reserved for every unfinished sample, since all of them may part ways.
        free = max_rows - sum(len(samples) for _, samples in rows)
        if admitted := _admit(waiting, free) if free >= max_rows // 4 else []:
            cache.add([job.prompt[shared:-1] for job in admitted])
            rows += [(job, job.samples) for job in admitted]

        drafts = [
            recent.drafter.draft(
                job.prompt, one.tokens, job.max_tokens - len(one.tokens), len(rows), stop_ids
            )
            for job, (one, *_) in rows
        ]
        branches = _compact(_follow(rows, drafts, cache.advance(drafts), stop_ids, recent.drafter))
        cache.rearrange([(source, path) for source, (_, path) in branches])
        finished = {job.index: job for job, _ in rows}
        rows = [row for _, (row, _) in branches]
        for job, _ in rows:
            finished.pop(job.index, None)
        for job in finished.values():
            for response in dict.fromkeys(tuple(sample.tokens) for sample in job.samples):
                recent.drafter.remember(job.prompt, list(response))
            yield job


def _follow(
    rows: list[Row], drafts: list[Draft], logits: torch.Tensor, stop_ids: Collection[int], drafter: Drafter
) -> list[list[_Branch]]:
    """Pick tokens as if there were no drafts, for as long as a draft has the logits for the next."""
    firsts = list(accumulate((len(draft.tokens) for draft in drafts), initial=0))
    branches: list[list[_Branch]] = [[] for _ in rows]
    going = [(index, 0, row) for index, row in enumerate(rows)]
    while going:
        places = [firsts[index] + node for index, node, _ in going]
        own = logits if len(logits) == len(rows) else logits[places]
        picks, further = pick_tokens(own, [samples for _, _, (_, samples) in going]), []
        for (index, node, row), tokens in zip(going, picks, strict=True):
            drafter.learn(drafts[index], node, tokens[0])
            for job, samples in _branch(row, tokens, stop_ids):
                if child := drafts[index].children.get((node, samples[0].tokens[-1])):
                    further.append((index, child, (job, samples)))
                else:
                    branches[index].append(((job, samples), drafts[index].paths[node]))
        going = further
    return branches


def _host_budget(model: Any) -> int:
    """About twice what the weights take in float32: a machine that holds a larger model has more to spare."""
    (least, most), shape = _HOST_CACHE_BYTES, model.config.get_text_config()
    return min(most, max(least, 100 * shape.num_hidden_layers * shape.hidden_size**2))


def _cache_budget(model: Any) -> int:
    if (device := model.device).type != "cuda":
        return _host_budget(model)
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(_GPU_CACHE_SHARE * (torch.cuda.mem_get_info(device)[0] + unused))


def _admit(waiting: deque[Job], free: int) -> list[Job]:
    admitted = []
    while waiting and (free := free - len(waiting[0].samples)) >= 0:
        admitted.append(waiting.popleft())
    return admitted


def _branch(row: Row, tokens: list[int], stop_ids: Collection[int]) -> list[Row]:
    """Give each sample its token, and return a row for each distinct way to go on."""
    job, samples = row
    by_token = defaultdict(list)
    for sample, token in zip(samples, tokens, strict=True):
        sample.add(token)
        if token not in stop_ids and len(sample.tokens) < job.max_tokens:
            by_token[token].append(sample)
    return [(job, group) for group in by_token.values()]


def _compact(branches: list[list[_Branch]]) -> list[tuple[int, _Branch]]:
    """The new rows with the old row that each continues, leaving as many as possible where they are."""
    count = sum(map(len, branches))
    staying = {index: rows[0] for index, rows in enumerate(branches[:count]) if rows}
    moving = ((index, row) for index, rows in enumerate(branches) for row in rows[index in staying :])
    return [(index, staying[index]) if index in staying else next(moving) for index in range(count)]


@torch.inference_mode()
def decode_plain(
    model: Any,
    jobs: Sequence[Job],
    stop_ids: Collection[int],
    max_rows: int,
    image_inputs: Callable[[list[Job]], dict[str, Any]],
) -> Iterator[Job]:
    """`image_inputs` gives the model's further inputs for rows that are padded on the left."""
    # The model's own defaults, such as a repetition penalty, would otherwise apply.
    model.generation_config = GenerationConfig(eos_token_id=sorted(stop_ids), pad_token_id=min(stop_ids))
    waiting, tokens = deque(sorted(jobs, key=lambda job: -len(job.prompt))), _plain_batch_tokens(model)
    while waiting:
        affordable = tokens // (len(waiting[0].prompt) + waiting[0].max_tokens)
        batch = _admit(waiting, min(max_rows, affordable)) or [waiting.popleft()]
        rows = [(job, [sample]) for job in batch for sample in job.samples]
        _generate(model, rows, stop_ids, image_inputs([job for job, _ in rows]))
        yield from batch


def _plain_batch_tokens(model: Any) -> int:
    """`generate` encodes a whole batch's prompts in one pass."""
    if model.device.type != "cuda":
        return _HOST_BATCH_TOKENS
    shape = Shape.of(model.config)
    return int(_cache_budget(model) // ((shape.cached + shape.layer_activations) * model.dtype.itemsize))


def _generate(model: Any, rows: list[Row], stop_ids: Collection[int], image_inputs: dict[str, Any]) -> None:
    stop = min(stop_ids)
    width = max(len(job.prompt) for job, _ in rows)
    tokens = [[stop] * (width - len(job.prompt)) + job.prompt for job, _ in rows]
    mask = [[0] * (width - len(job.prompt)) + [1] * len(job.prompt) for job, _ in rows]
    writing = [True] * len(rows)

    def force_picks(_tokens: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        forced = torch.full_like(logits, -torch.inf)
        for index, picks in enumerate(pick_tokens(logits, [samples for _, samples in rows])):
            writing[index] = writing[index] and bool(_branch(rows[index], picks, stop_ids))
            forced[index, picks[0] if writing[index] else stop] = 0
        return forced

    model.generate(
        input_ids=torch.tensor(tokens, device=model.device),
        attention_mask=torch.tensor(mask, device=model.device),
        max_new_tokens=max(job.max_tokens for job, _ in rows),
        logits_processor=[force_picks],
        use_cache=True,
        **image_inputs,
    )
