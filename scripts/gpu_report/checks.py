"""Each check yields its lines, and imports what a machine may lack only when it runs."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from rft.models.prefix_tree import grow_trees
from rft.models.weights import free_memory, without_cudnn_attention
from scripts.gpu_report.models import Bench

Check = Callable[[Bench], Iterator[str]]

_SAMPLES, _PAIRS = 4, 8
_LOSS_TOLERANCE, _LEAST_COSINE = 0.02, 0.98
_LEFT_OVER = 128 * 2**20


def _verdict(holds: bool) -> str:
    return "ok" if holds else "FAILED"


def sampling(bench: Bench) -> Iterator[str]:
    from rft.core.generation import Request
    from rft.models.generation.local.decoding import decode_shared
    from rft.models.generation.local.picking import Job

    model, length = bench.model(), bench.answer

    def ours(prompts: list[list[int]]) -> None:
        request = Request(messages=[], max_tokens=length, n=_SAMPLES, temperature=0.8)
        jobs = [Job.of(at, replace(request, seed=at), prompt, length) for at, prompt in enumerate(prompts)]
        list(decode_shared(model, jobs, (), 128))

    def stock(prompts: list[list[int]]) -> None:
        options = {"min_new_tokens": length, "max_new_tokens": length, "num_return_sequences": _SAMPLES}
        model.generate(torch.tensor(prompts, device=bench.device), do_sample=True, top_k=0, **options)

    operations = 2 * model.num_parameters() * (bench.distinct_tokens + bench.problems * _SAMPLES * length)
    with without_cudnn_attention():
        for name, side in (("generate", stock), ("rft", ours)):
            side(bench.prompts[:1])
            yield f"{name}: {bench.timed(partial(side, bench.prompts), operations)}"


def tree_attention(bench: Bench) -> Iterator[str]:
    """One step's forward and backward pass: padded, and as a tree under each mask. It needs no TRL."""
    from peft import LoraConfig, get_peft_model
    from torch.nn.attention.flex_attention import create_block_mask

    base = bench.model()
    model = get_peft_model(base, LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False))
    rows = [prompt + bench.tokens(bench.answer) for prompt in bench.prompts[:_PAIRS] for _ in range(2)]
    tensor, scored = partial(torch.tensor, device=bench.device), slice(-bench.answer - 1, -1)
    trees, results = list(grow_trees(rows, base.config.hidden_size)), {}

    def backward(hidden: torch.Tensor, own: list[list[int]]) -> float:
        logits = base.get_output_embeddings()(hidden).flatten(0, 1).float()
        targets = tensor([row[-bench.answer :] for row in own]).flatten()
        (loss := torch.nn.functional.cross_entropy(logits, targets) * len(own) / len(rows)).backward()
        return loss.item()

    def padded() -> float:
        halves = (rows[:_PAIRS], rows[_PAIRS:])
        return sum(backward(base.model(tensor(own), use_cache=False)[0][:, scored], own) for own in halves)

    def as_tree(flex: bool) -> float:
        loss = 0.0
        for tree in trees:
            seen, size = tree.visibility(bench.device), len(tree.tokens)
            mask: Any = seen[None, None]
            if flex:
                mask = create_block_mask(partial(_sees, seen), None, None, size, size, bench.device)
            hidden = base.model(tensor([tree.tokens]), mask, tensor([tree.depths]), use_cache=False)[0][0]
            nodes = tensor([path[scored] for path in tree.paths.values()])
            loss += backward(hidden[nodes], [rows[index] for index in tree.paths])
        return loss

    sides: dict[str, tuple[str, Callable[[], float]]] = {
        "padded": ("sdpa", padded),
        "dense mask": ("sdpa", partial(as_tree, False)),
    }
    if bench.device.type == "cuda":
        sides["FlexAttention"] = ("flex_attention", partial(as_tree, True))
    operations = 4 * base.num_parameters(exclude_embeddings=True) * sum(len(tree.tokens) for tree in trees)
    with without_cudnn_attention():
        for name, (base.config._attn_implementation, side) in sides.items():
            model.zero_grad()
            loss = side()
            results[name] = (
                loss,
                torch.cat([one.grad.flatten() for one in model.parameters() if one.requires_grad]),
            )
            cosine = torch.cosine_similarity(results[name][1], results["padded"][1], dim=0).item()
            agrees = (
                math.isclose(loss, results["padded"][0], rel_tol=_LOSS_TOLERANCE) and cosine > _LEAST_COSINE
            )
            agreement = f"{_verdict(agrees)}: loss {loss:.4f}, gradients' cosine {cosine:.4f}; "
            yield f"{agreement * (name != 'padded')}{name}: {bench.timed(side, operations)}"
    if bench.device.type != "cuda":
        yield "skipped: FlexAttention has no backward pass on a CPU"


def _sees(
    seen: torch.Tensor, _batch: Any, _head: Any, query: torch.Tensor, key: torch.Tensor
) -> torch.Tensor:
    return seen[query, key]


def training(bench: Bench) -> Iterator[str]:
    """TRL's padded batches against trees, with loading, the reference's scores and saving."""
    from rft.core.config.training import DpoSettings, LoraSettings
    from rft.core.progress import Progress
    from rft.models.generation.chat import ChatFormat
    from rft.models.sizing import count_weights
    from rft.models.training.dpo import DpoTrainer
    from rft.models.training.protocol import TrainingJob

    answers = ("chosen_ids", "rejected_ids")
    rows = [
        {"prompt_ids": one} | {name: bench.tokens(bench.answer) for name in answers} for one in bench.prompts
    ]
    tokens = bench.distinct_tokens + 2 * bench.problems * bench.answer
    logs: dict[str, list[dict[str, float]]] = {"TRL, padded": [], "rft": []}
    for name, log in logs.items():
        settings = DpoSettings(pack=name == "rft")
        trainer = DpoTrainer(bench.saved, LoraSettings(), settings, ChatFormat(bench.saved), Progress())
        job = TrainingJob(start=None, folder=bench.folder / name, seed=0, on_step=log.append)
        operations = 6 * count_weights(bench.config, bench.saved) * tokens
        trainer.trial(len(bench.prompts[0]), bench.answer)  # compiles TRL's kernels
        yield f"{name}: {bench.timed(partial(trainer.fit, job, rows), operations)}"
    gap = max(abs(stock["loss"] / ours["loss"] - 1) for stock, ours in zip(*logs.values(), strict=True))
    yield f"{_verdict(gap < _LOSS_TOLERANCE)}: each step's losses agree within {gap:.2%}"


def memory_comes_back(bench: Bench) -> Iterator[str]:
    if bench.device.type != "cuda":
        yield "skipped: needs a GPU"
        return
    free_memory()
    held = torch.cuda.memory_reserved()
    yield f"{_verdict(held < _LEFT_OVER)}: {held / 1e6:.0f} MB are still reserved"


def whole_round(bench: Bench) -> Iterator[str]:
    from rft import train

    rows = (
        {"question": f"w{number} w{number % 3 + 2}", "answer": f"w{number % 3 + 2}"}
        for number in range(9, 39)
    )
    (data := bench.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    summary = train(
        {
            "task": "labels",
            "data.train": data,
            "model.name": bench.saved.name,
            "memory.embedder": bench.embedder,
        }
        | {"backend": "transformers", "rounds": 1, "sampling.constrain": False, "reflector.max_tokens": 8}
        | {"run_dir": bench.folder / "run"}
    )
    pairs = sum(summary.rounds[0].pairs.values())
    yield f"{_verdict(len(summary.eval) == 4)}: four arms measured, and {pairs} pairs"


EVERY_SHAPE: tuple[Check, ...] = (sampling, tree_attention, memory_comes_back)
# These save the model and load it again, which takes a large one minutes.
FIRST_SHAPE: tuple[Check, ...] = (training, whole_round, memory_comes_back)
