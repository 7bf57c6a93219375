"""Two ways to sample a transformers model, which give the same tokens.

`decode_shared` encodes shared prefixes once, keeps a request's samples in one row until they differ, drops
finished rows and admits new ones. `decode_plain` is batched `generate`, for any other model.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from rft.models.generation.local.picking import Job, Sample, pick_tokens
from rft.models.generation.local.shared_cache import SharedPrefixCache, bytes_per_token
from rft.models.prefix_tree import common_length
from rft.models.sizing import Shape

_HOST_CACHE_BYTES = (2**30, 2**32)
_GPU_CACHE_SHARE = 0.6
_HOST_BATCH_TOKENS = 16_384

Row = tuple[Job, list[Sample]]


@torch.inference_mode()
def decode_shared(model: Any, jobs: Sequence[Job], stop_ids: Collection[int], max_rows: int) -> Iterator[Job]:
    prompts = [job.prompt for job in jobs]
    shared = min(common_length(prompts), min(map(len, prompts)) - 1)
    max_length = max(len(job.prompt) + job.max_tokens for job in jobs) - shared
    affordable = _cache_budget(model) // (max_length * bytes_per_token(model))
    demand = [len(job.samples) for job in jobs]
    max_rows = max(min(max_rows, affordable, sum(demand)), max(demand))
    cache = SharedPrefixCache(model, prompts[0][:shared], max_rows, max_length)

    # Neighbours in this order share the most.
    waiting = deque(sorted(jobs, key=lambda job: job.prompt))
    rows: list[Row] = []
    logits: list[torch.Tensor] = []
    while rows or waiting:
        # A row is reserved for every unfinished sample, since all of them may part ways.
        free = max_rows - sum(len(samples) for _, samples in rows)
        if admitted := _admit(waiting, free) if free >= max_rows // 4 else []:
            logits.append(cache.add([job.prompt[shared:] for job in admitted]))
            rows += [(job, job.samples) for job in admitted]

        picks = pick_tokens(logits[0] if len(logits) == 1 else torch.cat(logits), [row[1] for row in rows])
        branches = _compact([_branch(row, tokens, stop_ids) for row, tokens in zip(rows, picks, strict=True)])
        finished = {job.index: job for job, _ in rows}
        rows = [row for _, row in branches]
        for job, _ in rows:
            finished.pop(job.index, None)
        cache.rearrange([source for source, _ in branches])
        logits = [cache.advance([samples[0].tokens[-1] for _, samples in rows])] if rows else []
        yield from finished.values()


def _cache_budget(model: Any) -> int:
    device, shape = model.device, model.config.get_text_config()
    if device.type != "cuda":
        # About twice what the weights take in float32: a machine that holds a larger model has more to spare.
        least, most = _HOST_CACHE_BYTES
        return min(most, max(least, 100 * shape.num_hidden_layers * shape.hidden_size**2))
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


def _compact(branches: list[list[Row]]) -> list[tuple[int, Row]]:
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
