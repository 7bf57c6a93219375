"""Time a round's sampling and training against the same work written with stock transformers and TRL.

Both sides get the same model, data, dtype, optimizer batch and process settings. Each measurement is a fresh
process, the sides alternate, and the time includes loading the model. Peak memory is the process's resident
size, or on CUDA what PyTorch allocated.
"""

import argparse
import math
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, median
from typing import TypeVar

from rft.core.process import prepare_process

prepare_process()

import torch
from datasets import Dataset
from peft import LoraConfig
from rapidfuzz import fuzz
from transformers import GenerationConfig
from transformers.utils import cached_file
from trl import DPOConfig, DPOTrainer

from rft.core.config.model import ModelSettings
from rft.core.config.schema import Config
from rft.core.generation import Request
from rft.core.progress import Progress
from rft.core.types import Example, PreferencePair
from rft.models.generation.chat import ChatFormat
from rft.models.generation.local.policy import TransformersPolicy
from rft.models.prefix_tree import common_length, shared_length
from rft.models.training.arguments import default_learning_rate
from rft.models.training.dpo import DpoTrainer
from rft.models.training.protocol import TrainingJob
from rft.models.weights import load_model, pick_device, pick_dtype
from rft.runs.config.compose import load_config
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.problems import Problems
from rft.serving.export.gguf_file import refuse_without_gguf, write_gguf
from scripts.benchmarks.llama_cpp import in_q8_0, llama_server

SAMPLES, TEMPERATURE, PAIRS_PER_STEP = 4, 0.8, 8
Result = TypeVar("Result")


@dataclass(frozen=True)
class Workload:
    task: str
    file: str
    problems: int
    max_tokens: int
    pairs: int
    stock_prompts: int
    stock_pairs: int
    """The stock side's batch sizes, which are its fastest."""
    gguf: Path = Path()
    llama_slots: int = 16
    database: str | None = None


WORKLOADS = {
    "banking77": Workload("labels", "banking77/ten_train.csv", 32, 12, 48, stock_prompts=16, stock_pairs=2),
    "gsm8k": Workload("math", "gsm8k/test.jsonl", 12, 96, 16, stock_prompts=16, stock_pairs=1),
    "geoquery": Workload(
        "sql",
        "geoquery/train.jsonl",
        32,
        64,
        32,
        stock_prompts=16,
        stock_pairs=1,
        database="geoquery/geography.sqlite",
    ),
}


class Bench:
    """Each side returns the tokens of useful work that it did: prompts once, and every answer."""

    def __init__(self, config: Config, workload: Workload) -> None:
        self.config, self.workload = config, workload
        self.problems = Problems.of(config)
        chat = TokenLimits(config, self.problems).chat
        assert chat is not None
        self.chat = chat
        train = list(self.problems.splits.train)
        if workload.database:
            random.Random(0).shuffle(train)  # the file is sorted by template
        self.prompts = [self.problems.prompt_builder.bare(one) for one in train[: workload.problems]]
        self.prompt_tokens = sum(len(chat.encode_prompt(prompt)) for prompt in self.prompts)
        self.trainer = DpoTrainer(config.model, config.lora, config.dpo, chat, Progress())
        self.pairs = [self._pair(one) for one in train[: workload.pairs]]
        self.steps: list[dict[str, float]] = []
        self.pair_tokens = sum(len(ids) for pair in self.pairs for ids in self.trainer.encode(pair).values())

    def sample_int8(self) -> int:
        return self.sample_rft("int8")

    def sample_rft(self, dtype: str = "auto") -> int:
        policy = TransformersPolicy(
            replace(self.config.model, dtype=dtype), self.config.backend, self.chat, print
        )
        requests = [
            Request(
                messages=prompt,
                n=SAMPLES,
                max_tokens=self.workload.max_tokens,
                temperature=TEMPERATURE,
                seed=seed,
            )
            for seed, prompt in enumerate(self.prompts)
        ]
        return sum(len(one.token_ids) for _, completions in policy.generate(requests) for one in completions)

    def sample_stock(self) -> int:
        model, tokenizer, size = (
            load_model(self.config.model),
            self.chat.tokenizer,
            self.workload.stock_prompts,
        )
        texts = sorted((self.chat.render(prompt) for prompt in self.prompts), key=len)
        generated = 0
        for start in range(0, len(texts), size):
            inputs = tokenizer(
                texts[start : start + size],
                padding=True,
                padding_side="left",
                add_special_tokens=False,
                return_tensors="pt",
            ).to(model.device)
            rows = model.generate(**inputs, **self._sampling(), num_return_sequences=SAMPLES)
            for row in rows[:, inputs["input_ids"].shape[1] :].tolist():
                generated += next(
                    (at + 1 for at, token in enumerate(row) if token in self.chat.stop_ids), len(row)
                )
        return generated

    def sample_continuous(self) -> int:
        """transformers' own continuous batching."""
        from transformers import ContinuousBatchingConfig

        inputs = [self.chat.encode_prompt(prompt) for prompt in self.prompts]
        settings = GenerationConfig(
            **self._sampling(), num_return_sequences=SAMPLES, eos_token_id=self.chat.end_of_turn
        )
        cache = ContinuousBatchingConfig(page_size=32, num_blocks=768, max_batch_tokens=512)
        outputs = load_model(self.config.model).generate_batch(inputs, settings, cache, progress_bar=False)
        return sum(len(output.generated_tokens) for output in outputs.values())

    def sample_llama(self) -> int:
        work, prompts = self.workload, list(map(self.chat.encode_prompt, self.prompts))
        context = max(map(len, prompts)) + work.max_tokens
        settings = {"n_cmpl": SAMPLES, "n_predict": work.max_tokens, "temperature": TEMPERATURE}
        settings |= {"top_k": 0, "top_p": 1, "min_p": 0}
        with llama_server(work.gguf, work.llama_slots, context, torch.get_num_threads()) as client:

            def generated(prompt: list[int]) -> int:
                reply = client.post("/completion", json=settings | {"prompt": prompt}).raise_for_status()
                return sum(one["tokens_predicted"] for one in reply.json())

            with ThreadPoolExecutor(work.llama_slots // SAMPLES) as pool:
                return sum(pool.map(generated, prompts))

    def train_int8(self) -> int:
        return self.train_rft("int8")

    def train_rft(self, dtype: str = "auto") -> int:
        with tempfile.TemporaryDirectory() as folder:
            job = TrainingJob(
                pairs=self.pairs, start=None, folder=Path(folder), seed=0, on_step=self.steps.append
            )
            replace(self.trainer, model=replace(self.config.model, dtype=dtype)).train(job)
        return self.pair_tokens

    def train_stock(self) -> int:
        # As text: from messages, TRL would also train on the newline after the turn.
        rows = [
            {"prompt": self.chat.render(pair.prompt)}
            | {"chosen": pair.chosen[0]["content"], "rejected": pair.rejected[0]["content"]}
            for pair in self.pairs
        ]
        model = load_model(self.config.model)
        device = pick_device(self.config.model).type
        with tempfile.TemporaryDirectory() as folder:
            arguments = DPOConfig(
                folder,
                loss_type=["sigmoid", "sft"],
                loss_weights=[1 / self.config.dpo.sft_weight, 1.0],
                learning_rate=default_learning_rate(model.config.hidden_size, lora=True),
                seed=0,
                logging_steps=1,
                num_train_epochs=1,
                per_device_train_batch_size=self.workload.stock_pairs,
                gradient_accumulation_steps=PAIRS_PER_STEP // self.workload.stock_pairs,
                activation_checkpointing=False,
                max_length=None,
                bf16=pick_dtype(self.config.model) == torch.bfloat16,
                use_cpu=device == "cpu",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            )
            trainer = DPOTrainer(
                model,
                args=arguments,
                train_dataset=Dataset.from_list(rows),
                processing_class=self.chat.tokenizer,
                peft_config=LoraConfig(
                    r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"
                ),
            )
            trainer.train()
            trainer.model.save_pretrained(folder)
        self.steps = [step for step in trainer.state.log_history if "loss" in step]
        return self.pair_tokens

    def _sampling(self) -> dict[str, object]:
        return {
            "do_sample": True,
            "temperature": TEMPERATURE,
            "top_k": 0,
            "max_new_tokens": self.workload.max_tokens,
        }

    def _pair(self, example: Example) -> PreferencePair:
        """The problem's own answer, against the next problem's that differs. A query meets the most alike."""
        train, task = self.problems.splits.train, self.problems.task
        other = next(one for one in train[train.index(example) :] if one.answer != example.answer)
        if self.workload.database:
            others = (one for one in train if task.gold(one) != task.gold(example))
            other = max(others, key=lambda one: fuzz.ratio(task.gold(one), task.gold(example)))
        return PreferencePair(
            prompt=self.problems.prompt_builder.bare(example),
            chosen=[{"role": "assistant", "content": task.gold(example)}],
            rejected=[{"role": "assistant", "content": task.gold(other)}],
            example_id=example.id,
            source="gold",
        )


def timed(work: Callable[[], object]) -> tuple[float, object]:
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def multiply_rate(config: Config) -> tuple[str, float]:
    """The best of several sizes, since the fastest one depends on the caches."""
    device, dtype = pick_device(config.model), pick_dtype(config.model)

    def rate(size: int) -> float:
        matrix = torch.randn(size, size, device=device, dtype=dtype)
        return (
            2 * size**3 / min(timed(lambda: torch.nn.functional.linear(matrix, matrix))[0] for _ in range(20))
        )

    return f"{device}, {dtype}", max(map(rate, (4096, 8192) if device.type == "cuda" else (512, 768, 1024)))


def convert(model: str, target: Path) -> Path:
    chat = ChatFormat(ModelSettings(name=model))
    refuse_without_gguf(chat)
    write_gguf(Path(str(cached_file(model, "model.safetensors"))).parent, chat, target)
    return in_q8_0(target)


def processor_seconds() -> float:
    """With those of llama.cpp's server, once it has ended."""
    return sum(os.times()[:4])


def in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rft.models.training.dpo", "rft.models.generation.local.policy"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def measure(config: Config, workload: Workload, stage: str, side: str) -> dict[str, float]:
    bench = Bench(config, workload)
    torch.manual_seed(0)
    before = processor_seconds()
    seconds, tokens = timed(getattr(bench, f"{stage}_{side}"))
    cpu = processor_seconds() - before
    assert isinstance(tokens, int)
    who = resource.RUSAGE_CHILDREN if side == "llama" else resource.RUSAGE_SELF
    resident = resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else resident
    model = load_model(bench.config.model)
    body, head = model.num_parameters(exclude_embeddings=True), model.get_output_embeddings().weight.numel()
    # The least that the work can take: the instruction once per step, and three passes to train.
    instruction = common_length([bench.chat.encode_prompt(prompt) for prompt in bench.prompts])
    if stage == "train":
        rows = list(map(bench.trainer.encode, bench.pairs))
        repeated = sum(shared_length(row["chosen_ids"], row["rejected_ids"]) for row in rows)
        answers = tokens - repeated - sum(len(row["prompt_ids"]) for row in rows)
        repeated += instruction * (len(rows) - len(rows) // PAIRS_PER_STEP)
        work = 3 * ((tokens - repeated) * body + answers * head)
    else:
        work = (bench.prompt_tokens - instruction * (len(bench.prompts) - 1) + tokens) * body + tokens * head
    loss = {"loss": mean(step["loss"] for step in bench.steps)} if bench.steps else {}
    return {"seconds": seconds, "cpu": cpu, "tokens": tokens, "peak": peak, "operations": 2 * work} | loss


def report(name: str, stage: str, runs: dict[str, list[dict[str, float]]], rate: float) -> None:
    speeds = {side: median(run["tokens"] / run["seconds"] for run in own) for side, own in runs.items()}
    for side, own in runs.items():
        seconds = [run["seconds"] for run in own]
        print(
            f"{name:<10}{stage:<7}{side:<11}{median(seconds):6.1f} s ({min(seconds):.1f}-{max(seconds):.1f})"
            f"{median(run['cpu'] for run in own):6.1f} s of CPU"
            f"{speeds[side]:7.0f} tokens/s{speeds[side] / next(iter(speeds.values())):6.2f}x"
            f"{max(run['peak'] for run in own) / 1e9:6.1f} GB"
            f"{own[0]['operations'] / median(seconds) / rate:6.0%} of the multiply rate"
            + (f", mean loss {own[0]['loss']:.3f}" if "loss" in own[0] else ""),
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the workloads' data")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--stages", nargs="+", choices=("sample", "train"), default=["sample", "train"])
    parser.add_argument(
        "--sides",
        nargs="+",
        choices=("stock", "rft", "int8", "continuous", "llama"),
        default=["stock", "rft"],
    )
    parser.add_argument("--gguf", type=Path, help="for the side `llama`; by default the model in Q8_0")
    parser.add_argument("--llama-slots", type=int, default=Workload.llama_slots)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies the problems and pairs; raise it on a GPU"
    )
    parser.add_argument("--stock-prompts", type=int, help="prompts per call of generate")
    parser.add_argument(
        "--stock-pairs", type=int, choices=(1, 2, 4, 8), help="pairs per pass of the stock trainer"
    )
    options = parser.parse_args()
    scratch = tempfile.TemporaryDirectory()
    if "llama" in options.sides and not options.gguf:
        options.gguf = in_new_process(convert, options.model, Path(scratch.name) / "model.gguf")

    def config_for(workload: Workload) -> Config:
        source = {
            "task": workload.task,
            "data.train": options.data / workload.file,
            "model.name": options.model,
        }
        if workload.database:
            source |= {"task.database": options.data / workload.database, "data.answer_key": "sql"}
        else:
            source["data.train_limit"] = 2 * max(workload.problems, workload.pairs)
        return load_config(source | {"dpo.activation_checkpointing": False})

    hardware, rate = in_new_process(multiply_rate, config_for(WORKLOADS["banking77"]))
    print(f"{hardware}: matrix multiply at {rate / 1e9:.0f} GFLOPS", flush=True)
    for name in options.workloads:
        usual = WORKLOADS[name]
        workload = replace(
            usual,
            problems=math.ceil(usual.problems * options.scale),
            pairs=math.ceil(usual.pairs * options.scale),
            stock_prompts=options.stock_prompts or usual.stock_prompts,
            stock_pairs=options.stock_pairs or usual.stock_pairs,
            gguf=options.gguf or usual.gguf,
            llama_slots=options.llama_slots,
        )
        for stage in options.stages:
            sides = [side for side in options.sides if hasattr(Bench, f"{stage}_{side}")]
            runs: dict[str, list[dict[str, float]]] = {side: [] for side in sides}
            for side in sides * options.repeats:
                runs[side].append(in_new_process(measure, config_for(workload), workload, stage, side))
            report(name, stage, runs, rate)


if __name__ == "__main__":
    main()
