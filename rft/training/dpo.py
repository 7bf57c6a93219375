"""Train: DPO plus a likelihood term on the chosen answer, on a LoRA adapter by default."""

import math
import random
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel

from rft.config import DpoSettings, LoraSettings, ModelSettings
from rft.errors import InputError
from rft.generation.chat import ChatFormat
from rft.models import explain_out_of_memory, free_memory, load_model, pick_device, pick_dtype, tree_obstacle
from rft.progress import Progress
from rft.results import TrainingResult
from rft.run import CheckpointFolder
from rft.training.arguments import check_trackers, default_learning_rate, dpo_config
from rft.training.protocol import TrainingJob
from rft.training.snapshots import Snapshots
from rft.training.trainer import EachPass, TokenPair, TokenTrainer, longest, micro_batch_size
from rft.types import PreferencePair

_MEMORY_CURE = (
    "dpo.activation_checkpointing=true or a lower dpo.token_budget; in a run that has no samples yet, also "
    "model.quantization=4bit, or a lower dpo.max_length or sampling.max_tokens"
)
_NOT_LANGUAGE = r".*(vision|visual|audio|multi_modal).*"
_PROBE_TOKENS = 32


@dataclass(frozen=True)
class DpoTrainer:
    model: ModelSettings
    lora: LoraSettings
    settings: DpoSettings
    chat: ChatFormat
    progress: Progress

    def train(self, job: TrainingJob) -> None:
        try:
            with self._explained("training"):
                self._train(job)
        finally:
            free_memory()

    def trial(self, prompt_length: int, answer_length: int) -> None:
        count, activity = (
            self.settings.batch_size,
            f"trying a pair of {prompt_length + answer_length:,} tokens",
        )
        if pick_device(self.model).type == "cpu":
            # Host memory does not fail cleanly, so here a step can only vouch for the settings.
            count, prompt_length, answer_length = 1, min(prompt_length, 32), min(answer_length, 8)
        check_trackers(self.settings)
        rng = random.Random(0)

        def noise(length: int) -> list[int]:
            return [rng.randrange(self.chat.tokenizer.vocab_size) for _ in range(length)]

        lengths = {"prompt_ids": prompt_length, "chosen_ids": answer_length, "rejected_ids": answer_length}
        pairs = [{name: noise(length) for name, length in lengths.items()} for _ in range(count)]
        one_step = replace(self.settings, extra=self.settings.extra | {"max_steps": 1, "report_to": "none"})
        try:
            with self._explained(activity), tempfile.TemporaryDirectory() as folder:
                job = TrainingJob(pairs=(), start=None, folder=Path(folder), seed=0)
                trainer = replace(self, settings=one_step).build(job, pairs)
                trainer.fix_reference(without_adapter=True)
                trainer.train()
                del trainer
        except (ValueError, TypeError, ImportError) as error:
            raise InputError(f"A trial step of training failed. Check the dpo.* settings: {error}") from error
        finally:
            free_memory()

    def encode(self, pair: PreferencePair) -> TokenPair:
        return {
            "prompt_ids": self.chat.encode_prompt(pair.prompt),
            "chosen_ids": self.chat.encode_answer(pair.chosen[0]["content"], pair.chosen_token_ids),
            "rejected_ids": self.chat.encode_answer(pair.rejected[0]["content"], pair.rejected_token_ids),
        }

    def build(self, job: TrainingJob, pairs: Sequence[TokenPair]) -> TokenTrainer:
        settings = self.settings
        # Updates to whole bfloat16 weights would be rounded away.
        model = load_model(self.model, job.start, dtype=None if self.lora.enabled else torch.float32)
        obstacle = tree_obstacle(model, max(map(longest, pairs))) if settings.pack else None
        if obstacle:
            self.progress.say(f"Training on padded batches: {obstacle}.")
        packed = settings.pack and not obstacle
        width = model.config.get_text_config().hidden_size
        rate = settings.learning_rate or default_learning_rate(width, self.lora.enabled)
        arguments = dpo_config(
            settings,
            job.folder,
            learning_rate=rate * (settings.later_rounds_factor if job.start else 1),
            micro_batch=micro_batch_size(pairs, settings.batch_size, settings.token_budget, packed),
            device=pick_device(self.model).type,
            bf16=pick_dtype(self.model) == torch.bfloat16,
            seed=job.seed,
        )
        options: dict[str, Any] = {"args": arguments, "processing_class": self.chat.tokenizer}
        if not self.lora.enabled:
            options["ref_model"] = load_model(
                self.model, job.start if settings.reference == "previous" else None
            )
        elif job.start:
            model = PeftModel.from_pretrained(model, str(job.start), is_trainable=True)
        else:
            alpha = self.lora.alpha or 2 * self.lora.rank
            options["peft_config"] = LoraConfig(
                r=self.lora.rank,
                lora_alpha=alpha,
                target_modules="all-linear",
                exclude_modules=None if model.config.get_text_config() is model.config else _NOT_LANGUAGE,
                task_type="CAUSAL_LM",
            )
        return TokenTrainer(model, pairs, packed=packed, **options)

    def _train(self, job: TrainingJob) -> None:
        pairs = [self.encode(pair) for pair in job.pairs]
        trainer = self.build(job, pairs)
        micro_batch = trainer.args.per_device_train_batch_size
        passes = math.ceil(len(pairs) / micro_batch)
        with self.progress.stage("reference", math.ceil(len(pairs) / trainer.reference_batch_size)) as tick:
            trainer.fix_reference(without_adapter=self.settings.reference == "base", tick=tick)
        snapshots = Snapshots(job.folder)
        with self.progress.stage("train", math.ceil(passes * self.settings.epochs)) as tick:
            trainer.add_callback(snapshots)
            trainer.add_callback(EachPass(tick))
            trainer.train(resume_from_checkpoint=snapshots.latest(micro_batch))

        model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False).eval()
        if not all(weight.isfinite().all() for weight in model.parameters() if weight.requires_grad):
            raise InputError("Training diverged. Lower dpo.learning_rate, in a new run_dir.")
        # Unless told, PEFT asks the Hub whether the vocabulary has changed.
        model.save_pretrained(job.folder, **({"save_embedding_layers": False} if self.lora.enabled else {}))
        self.chat.tokenizer.save_pretrained(job.folder)
        checkpoint = CheckpointFolder(job.folder)
        if self.lora.enabled:
            checkpoint.probe.write(_probe(model, pairs))
        steps = [step for step in trainer.state.log_history if "loss" in step]
        checkpoint.log.write(
            TrainingResult(
                pairs=len(pairs), learning_rate=trainer.args.learning_rate, packed=trainer.packed, steps=steps
            )
        )
        snapshots.clear()

    def _explained(self, activity: str) -> AbstractContextManager[None]:
        return explain_out_of_memory(activity, _MEMORY_CURE)


@torch.no_grad()
def _probe(model: Any, pairs: Sequence[TokenPair]) -> dict[str, Any]:
    """Log-probabilities with and without the adapter, by which a server can prove that it has loaded it."""
    pair = min(pairs, key=lambda pair: len(pair["prompt_ids"]))
    tokens = pair["prompt_ids"] + pair["rejected_ids"][:_PROBE_TOKENS]
    scored = min(len(tokens) - 1, 2 * _PROBE_TOKENS)
    inputs = torch.tensor([tokens], device=model.device)

    def log_probabilities() -> list[float]:
        logits = model(input_ids=inputs, use_cache=False).logits[0, -scored - 1 : -1].float()
        return logits.log_softmax(-1).gather(-1, inputs[0, -scored:, None])[:, 0].tolist()

    adapted = log_probabilities()
    with model.disable_adapter():
        return {"tokens": tokens, "adapted": adapted, "base": log_probabilities()}
