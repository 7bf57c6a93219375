"""TRL's GRPO as a control: a finished run's model, problems and checker, and as many samples as it drew.

The rewards, advantages, loss and optimizer are TRL's. So that it fits on a CPU, rft's sampler writes the
completions, shared prefixes are encoded once, and completions without an advantage, which have no gradient,
are not encoded at all. Run it again with the same folder to go on.
"""

import argparse
import itertools
import json
import os
from pathlib import Path
from typing import Any

from rft.core.process import prepare_process

prepare_process()
os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"

import torch
from datasets import Dataset
from peft import get_peft_model
from transformers import set_seed
from transformers.trainer_utils import get_last_checkpoint
from trl import GRPOConfig, GRPOTrainer

from rft.core.disk.files import RecordStream
from rft.core.generation import Request
from rft.core.identity import derive_seed
from rft.core.types import Attempt
from rft.method.sampling import Draw, Sampler
from rft.models.generation.local.decoding import decode_shared
from rft.models.generation.local.picking import Job
from rft.models.generation.local.policy import TransformersPolicy
from rft.models.generation.local.prepacking import prepack
from rft.models.training.adapters import lora_config
from rft.models.training.frozen_head import has_frozen_head
from rft.models.training.packing import pack_forward
from rft.models.weights import load_model, pick_device, pick_dtype, tree_obstacle
from rft.report.curves import solved_curve
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.problems import Problems
from rft.runs.results.display import verdict
from rft.runs.results.evaluation import compare, measure
from rft.runs.store.answer_settings import finished_summary, stored_config
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_splits
from rft.tasks.protocol import grade_all

GROUP, PROMPTS_PER_STEP = 8, 8


class SparingTrainer(GRPOTrainer):
    def _compute_loss(self, model: Any, inputs: dict[str, Any]) -> torch.Tensor:
        """The loss is a sum over tokens, divided by a count that is made before this."""
        moves = inputs["advantages"] != 0
        moves[0] = True  # with none, there would be no graph
        kept = {
            name: value[moves] if torch.is_tensor(value) and value.shape[:1] == moves.shape else value
            for name, value in inputs.items()
        }
        return super()._compute_loss(model, kept)


def train(limits: TokenLimits, folder: Path, samples: int, learning_rate: float, max_tokens: int) -> None:
    config, problems, chat = limits.config, limits.problems, limits.chat
    assert chat is not None
    examples, model = problems.splits.train, load_model(config.model)
    if obstacle := tree_obstacle(model, limits.context_length):
        raise SystemExit(f"This script needs the fast path, but {obstacle}.")

    # Weights that can be trained are several times as slow to decode with.
    writer = get_peft_model(load_model(config.model), lora_config(model, config.lora)).eval()
    prepack(writer)

    def rollout(prompts: list[Any], trainer: GRPOTrainer) -> dict[str, Any]:
        writer.load_state_dict(
            {name: weight for name, weight in trainer.model.named_parameters() if weight.requires_grad},
            strict=False,
        )
        jobs = []
        for index, messages in enumerate(prompts[::GROUP]):
            seed = derive_seed(config.seed, trainer.state.global_step, index)
            request = Request(
                messages=messages, max_tokens=max_tokens, n=GROUP, temperature=trainer.temperature, seed=seed
            )
            jobs.append(Job.of(index, request, chat.encode_prompt(messages), max_tokens))
        list(decode_shared(writer.get_base_model(), jobs, chat.stop_ids, len(prompts)))
        return {
            "prompt_ids": [job.prompt for job in jobs for _ in job.samples],
            "completion_ids": [sample.tokens for job in jobs for sample in job.samples],
            "logprobs": None,
        }

    def checker(
        completion_ids: list[list[int]], row: list[int], trainer_state: Any, **_: object
    ) -> list[float]:
        written = list(map(chat.completion, completion_ids))
        grades = grade_all(
            problems.task, [(examples[at], one.text) for at, one in zip(row, written, strict=True)]
        )
        right = [grade.correct and one.finish == "stop" for grade, one in zip(grades, written, strict=True)]
        step = {"samples": len(row), "solved": sorted(set(itertools.compress(row, right)))}
        (folder / "steps" / f"{trainer_state.global_step:05d}.json").write_text(json.dumps(step))
        return list(map(float, right))

    arguments = GRPOConfig(
        str(folder),
        max_steps=-(-samples // (GROUP * PROMPTS_PER_STEP)),
        num_generations=GROUP,
        per_device_train_batch_size=GROUP * PROMPTS_PER_STEP,
        max_completion_length=max_tokens,
        temperature=config.sampling.plain_temperature,
        learning_rate=learning_rate,
        warmup_steps=0.1,  # without, two steps can take a small model to where nothing is rewarded
        loss_type="dapo",
        beta=0.0,
        bf16=pick_dtype(config.model) == torch.bfloat16,
        use_cpu=pick_device(config.model).type == "cpu",
        activation_checkpointing=False,
        seed=config.seed,
        save_steps=10,
        save_total_limit=1,
        report_to="none",
        disable_tqdm=True,
    )
    if getattr(model.config, "num_local_experts", None) == 0:
        arguments.router_aux_loss_coef = 0.0
    set_seed(config.seed)
    rows = [{"prompt": problems.prompt_builder.bare(one), "row": at} for at, one in enumerate(examples)]
    trainer = SparingTrainer(
        model,
        reward_funcs=checker,
        args=arguments,
        train_dataset=Dataset.from_list(rows),
        processing_class=chat.tokenizer,
        peft_config=lora_config(model, config.lora),
        rollout_func=rollout,
    )
    pack_forward(model)
    if has_frozen_head(model):  # rft's head then stands in for TRL's, which has the temperature
        model.config.logits_scaling = getattr(model.config, "logits_scaling", 1) * arguments.temperature
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
    trainer.model.save_pretrained(folder / "adapter")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("folder", type=Path, help="for the adapter and its answers")
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--samples", type=int, help="by default as many as the run drew")
    parser.add_argument("--max-tokens", type=int, help="in training, where each step waits for its longest")
    parser.add_argument("--validation-only", action="store_true", help="for choosing the learning rate")
    options = parser.parse_args()
    run, folder = RunFolder(options.run), options.folder
    config, samples = (
        stored_config(run),
        options.samples or int(solved_curve(finished_summary(run).rounds)[-1].x),
    )
    (folder / "steps").mkdir(parents=True, exist_ok=True)
    with Problems.of(config, stored_splits(run)) as problems:
        limits = TokenLimits(config, problems)
        assert limits.chat is not None
        if not (folder / "adapter").exists():
            train(limits, folder, samples, options.learning_rate, options.max_tokens or limits.answer_tokens)
        policy = TransformersPolicy(config.model, config.backend, limits.chat, print)
        policy.use(folder / "adapter")
        sampler = Sampler(
            policy=policy, task=problems.task, max_tokens=limits.answer_tokens, decoding=limits.plan.decoding
        )
        for split in ("validation", "eval")[: 2 - options.validation_only]:
            examples, answers = (
                getattr(problems.splits, split),
                RecordStream(folder / f"{split}.jsonl", Attempt),
            )
            draws = [Draw(example=one, messages=problems.prompt_builder.bare(one)) for one in examples]
            answers.write(sampler.run(draws, lambda: None))
            score = measure(examples, answers, problems.task)
            print(f"GRPO, {samples:,} samples, {split}: {score.correct}/{score.total} {score.ci95}")
    if not options.validation_only:
        arm = str(finished_summary(run).recommended)
        change = compare(answers, run.arm(arm))
        print(f"Against it, {arm} is {verdict(change)}, p = {change.p_value:.2g}.")


if __name__ == "__main__":
    main()
