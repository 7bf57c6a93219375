"""The vllm back end's throughput, against vLLM's own offline `LLM.generate` on the same prompts.

Run `source scripts/vllm-environment` first. Each side starts once and warms up before it is timed, and each
repeat has problems of its own, so that the prefix cache holds only what it would in a round.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from rft.core.generation import Request
from rft.core.progress import Progress
from rft.models.generation.remote.vllm import VllmPolicy
from rft.models.weights import pick_device
from rft.runs.config.compose import load_config
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.problems import Problems

CONTEXT, SAMPLES, TEMPERATURE = 512, 4, 0.8
WORKLOADS = {"banking77": ("labels", "ten_train.csv", 48, 12), "gsm8k": ("math", "test.jsonl", 12, 64)}

# It runs in vLLM's environment, which has no rft.
OFFLINE = """
import json, sys, time
from vllm import LLM, SamplingParams

if __name__ == "__main__":
    job = json.load(open(sys.argv[1]))
    llm, speeds = LLM(**job["engine"]), []
    for batch in job["batches"]:
        prompts = [{"prompt_token_ids": prompt} for prompt, _ in batch]
        start = time.perf_counter()
        outputs = llm.generate(prompts, [SamplingParams(**values) for _, values in batch], use_tqdm=False)
        tokens = sum(len(one.token_ids) for output in outputs for one in output.outputs)
        speeds.append(tokens / (time.perf_counter() - start))
    json.dump(speeds, open(sys.argv[1], "w"))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds banking77/ and gsm8k/")
    parser.add_argument("--python", default=".venv-vllm/bin/python", help="of vLLM's environment")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the problems; raise it on a GPU")
    options = parser.parse_args()

    batches = []
    for name, (task, file, count, max_tokens) in WORKLOADS.items():
        backend = {"command": os.environ["RFT_VLLM_COMMAND"], "args": ["--enforce-eager"]}
        config = load_config({"task": task, "data.train": options.data / name / file, "backend": backend})
        problems, size = Problems.of(config), count * options.scale
        requests = [
            Request(
                messages=problems.prompt_builder.bare(one),
                n=SAMPLES,
                max_tokens=max_tokens,
                temperature=TEMPERATURE,
                seed=8 * i,
            )
            for i, one in enumerate(problems.splits.train[: 1 + size * options.repeats])
        ]
        batches.append(("warm-up", requests[:1]))
        batches += [(name, requests[start : start + size]) for start in range(1, len(requests), size)]
    chat = TokenLimits(config, problems).chat
    assert chat is not None

    with tempfile.TemporaryDirectory() as scratch:
        script, job, log = (Path(scratch, name) for name in ("offline.py", "job.json", "vllm.log"))
        policy = VllmPolicy(
            config.model, config.backend, chat, Progress(), context_length=CONTEXT, lora_rank=None, log=log
        )
        served = []
        for _, batch in batches:
            start = time.perf_counter()
            tokens = sum(
                len(one.token_ids) for _, completions in policy.generate(batch) for one in completions
            )
            served.append(tokens / (time.perf_counter() - start))
        policy.close()

        engine = {
            "model": config.model.name,
            "dtype": policy.dtype,
            "max_model_len": CONTEXT,
            "gpu_memory_utilization": config.backend.gpu_memory_utilization,
            "enforce_eager": True,
            "generation_config": "vllm",
        }
        sampling, seeded = (
            {"n": SAMPLES, "temperature": TEMPERATURE},
            pick_device(config.model).type == "cuda",
        )
        encoded = [
            [
                (
                    chat.encode_prompt(one.messages),
                    sampling | {"max_tokens": one.max_tokens, "seed": one.seed if seeded else None},
                )
                for one in batch
            ]
            for _, batch in batches
        ]
        job.write_text(json.dumps({"engine": engine, "batches": encoded}))
        script.write_text(OFFLINE)
        subprocess.run(
            [options.python, script, job], check=True, env={"VLLM_NO_USAGE_STATS": "1"} | dict(os.environ)
        )
        for (name, _), ours, offline in zip(batches, served, json.loads(job.read_text()), strict=True):
            if name in WORKLOADS:
                print(f"{name}: rft {ours:.0f} tokens/s, offline {offline:.0f}, {ours / offline:.0%}")


if __name__ == "__main__":
    main()
