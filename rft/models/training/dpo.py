"""Train: DPO plus a likelihood term on the chosen answer, or supervised; on a LoRA adapter by default."""

import math
import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

import torch
from peft import PeftModel
from transformers import set_seed

from rft.core.config.model import ModelSettings
from rft.core.config.training import DpoSettings, LoraSettings
from rft.core.errors import InputError
from rft.core.progress import Progress
from rft.core.results import TrainingResult
from rft.core.types import PreferencePair
from rft.models.checkpoint import CheckpointFolder
from rft.models.eight_bits import frozen_layers_in_eight_bits
from rft.models.generation.chat import ChatFormat
from rft.models.generation.local.image_tokens import ImageTokens
from rft.models.sizing import tokens_per_pass
from rft.models.training.adapters import PROBE_TOKENS, freeze_all_but_language, lora_config, probe
from rft.models.training.arguments import check_trackers, checkpoints, default_learning_rate, trl_config
from rft.models.training.distribution import Distribution
from rft.models.training.launch import check_processes, fit_in_processes
from rft.models.training.protocol import TrainingJob
from rft.models.training.rows import (
    Row,
    demonstration_row,
    longest,
    micro_batch_size,
    pair_row,
    with_image_tokens,
)
from rft.models.training.snapshots import Snapshots
from rft.models.training.trainer import TokenSftTrainer, TokenTrainer, Watcher
from rft.models.weights import (
    IMAGE_TOKEN_FAMILIES,
    explain_out_of_memory,
    free_memory,
    load_model,
    multiplies_in_eight_bits,
    pick_device,
    pick_dtype,
    save_weights,
    tree_obstacle,
    without_cudnn_attention,
)

_MEMORY_CURE = (
    "dpo.activation_checkpointing=true or a lower dpo.token_budget; in a run that has no samples yet, also "
    "model.dtype=bfloat16, model.quantization=4bit, or a lower dpo.max_length or sampling.max_tokens"
)


@dataclass(frozen=True)
class DpoTrainer:
    model: ModelSettings
    lora: LoraSettings
    settings: DpoSettings
    chat: ChatFormat
    progress: Progress

    def train(self, job: TrainingJob) -> None:
        if job.demonstrations is None:
            rows = list(map(self.encode, job.pairs))
        else:
            rows = [demonstration_row(self.chat, one) for one in job.demonstrations]
        if self.settings.processes > 1 or self.settings.accelerate_config:
            fit_in_processes((self.model, self.lora, self.settings), job, rows, self.progress)
        else:
            self.fit(job, rows)

    def fit(self, job: TrainingJob, rows: Sequence[Row]) -> None:
        """In this process, or as one of several."""
        try:
            with self._explained("training"):
                self._fit(job, rows)
        finally:
            free_memory()

    def trial(self, prompt_length: int, answer_length: int) -> None:
        check_trackers(self.settings)
        check_processes(self.model, self.settings)
        if Distribution.of(self.settings).sharded:
            return  # one card may not hold the model
        # In a second step, the optimizer's state is held beside the activations.
        count, steps = self.settings.batch_size, 2
        # Shorter pairs together can fill a pass that the longest alone does not.
        fullest = min(self._token_budget(), count * (prompt_length + 2 * answer_length))
        room = self.chat.context_length - answer_length
        prompt_length = max(prompt_length, min(fullest - 2 * answer_length, room))
        activity = f"trying a pass of {prompt_length + 2 * answer_length:,} tokens"
        if pick_device(self.model).type == "cpu":
            # Host memory does not fail cleanly, so here a step can only vouch for the settings.
            count, steps, prompt_length, answer_length = 1, 1, min(prompt_length, 32), min(answer_length, 8)
        rng, special = random.Random(0), set(self.chat.tokenizer.added_tokens_decoder)
        ordinary = [token for token in range(self.chat.tokenizer.vocab_size) if token not in special]
        lengths = {"prompt_ids": prompt_length, "chosen_ids": answer_length, "rejected_ids": answer_length}
        rows = [{name: rng.choices(ordinary, k=size) for name, size in lengths.items()} for _ in range(count)]
        extra = self.settings.extra | {"max_steps": steps, "report_to": "none"}
        one_step = replace(
            self, settings=replace(self.settings, extra=extra, processes=1, accelerate_config=None)
        )
        try:
            with self._explained(activity), tempfile.TemporaryDirectory() as folder:
                trainer = one_step.build(TrainingJob(start=None, folder=Path(folder), seed=0), rows)
                trainer.fix_reference(without_adapter=True)
                trainer.train()
                del trainer
        except (ValueError, TypeError, ImportError) as error:
            raise InputError(f"A trial step of training failed. Check the dpo.* settings: {error}") from error
        finally:
            free_memory()

    def encode(self, pair: PreferencePair) -> Row:
        return pair_row(self.chat, pair)

    def build(self, job: TrainingJob, rows: Sequence[Row]) -> TokenTrainer | TokenSftTrainer:
        spread, supervised = Distribution.of(self.settings), "rejected_ids" not in rows[0]
        settings = replace(self.settings, processes=spread.processes)
        load = partial(load_model, self.model, on_host=spread.sharded and not self.model.quantization)
        # Updates to whole bfloat16 weights would be rounded away.
        model = load(job.start, dtype=None if self.lora.enabled else torch.float32)
        options: dict[str, Any] = {"processing_class": self.chat.tokenizer, "vision": self.chat.vision}
        if not self.lora.enabled and not supervised:
            start = job.start if settings.reference == "previous" else None
            options["ref_model"] = load(start)
        if self.chat.vision and model.config.model_type in IMAGE_TOKEN_FAMILIES:
            image_tokens = ImageTokens(model, self.chat.vision)
            rows = [with_image_tokens(row, image_tokens) for row in rows]
            if "ref_model" in options:
                image_tokens.teach(options["ref_model"])

        obstacle = tree_obstacle(model, max(map(longest, rows))) if settings.pack else None
        if spread.sharded and settings.pack:
            obstacle = "sharded processes must make equally many passes"
        if obstacle:
            self.progress.say(f"Training on padded batches: {obstacle}.")
        options["packed"] = packed = settings.pack and not obstacle
        width = model.config.get_text_config().hidden_size
        rate = job.learning_rate or settings.learning_rate or default_learning_rate(width, self.lora.enabled)
        per_process = settings.batch_size // settings.processes
        micro_batch = micro_batch_size(rows, per_process, self._token_budget(), packed)
        # Several processes must make equally many passes.
        if packed and spread.processes == 1:
            micro_batch, options["token_budget"] = per_process, self._token_budget()
        options["args"] = arguments = trl_config(
            replace(settings, epochs=job.epochs or settings.epochs),
            job.folder,
            supervised=supervised,
            # Llama Vision has layers that only images pass through.
            skips_layers=model.config.model_type == "mllama",
            learning_rate=rate * (settings.later_rounds_factor if job.start else 1),
            micro_batch=micro_batch,
            device=pick_device(self.model).type,
            dtype=str(pick_dtype(self.model)).removeprefix("torch."),
            width=width,
            seed=job.seed,
        )
        if getattr(model.config, "num_local_experts", None) == 0:
            # TRL goes by the family, and would ask a member that has no experts for their load.
            arguments.router_aux_loss_coef = 0.0
        if not self.lora.enabled:
            freeze_all_but_language(model)
        elif job.start:
            # By way of the host: PEFT would read the file onto GPU 0, in every process.
            model = PeftModel.from_pretrained(model, str(job.start), is_trainable=True, torch_device="cpu")
        else:
            options["peft_config"] = lora_config(model, self.lora)
        set_seed(job.seed)
        return (TokenSftTrainer if supervised else TokenTrainer)(model, rows, **options)

    def _fit(self, job: TrainingJob, rows: Sequence[Row]) -> None:
        trainer = self.build(job, rows)
        snapshots = Snapshots(job.folder, trainer.args)
        with self._arithmetic(trainer):
            self._take_steps(trainer, job, snapshots)
        self._save(trainer, job.folder, rows)
        if trainer.is_world_process_zero():
            snapshots.clear()

    def _arithmetic(self, trainer: Any) -> AbstractContextManager[None]:
        """A model that cannot be packed may read its layers' weights directly."""
        is_plain = trainer.packed and self.lora.enabled and not self.chat.vision
        rounds = is_plain and multiplies_in_eight_bits(self.model)
        return frozen_layers_in_eight_bits(trainer.model) if rounds else nullcontext()

    def _take_steps(self, trainer: Any, job: TrainingJob, snapshots: Snapshots) -> None:
        arguments, rows = trainer.args, trainer.train_dataset
        if isinstance(trainer, TokenTrainer) and Distribution.of(self.settings).sharded:
            # The model runs only once training has sharded it, so TRL scores the reference as it goes.
            if self.settings.reference == "base":
                trainer.drop_reference_adapter()
        elif isinstance(trainer, TokenTrainer):
            with self.progress.stage("reference", trainer.reference_passes) as tick:
                trainer.fix_reference(without_adapter=self.settings.reference == "base", tick=tick)
        passes = math.ceil(len(rows) / arguments.per_device_train_batch_size / arguments.world_size)
        with self.progress.stage("train", math.ceil(passes * arguments.num_train_epochs)) as tick:
            trainer.add_callback(snapshots)
            trainer.add_callback(Watcher(tick, job.on_step))
            trainer.train(resume_from_checkpoint=snapshots.latest())

    def _token_budget(self) -> int:
        checkpointing = checkpoints(self.settings, pick_device(self.model).type)
        return self.settings.token_budget or tokens_per_pass(self.chat.config, self.model, checkpointing)

    def _save(self, trainer: Any, folder: Path, rows: Sequence[Row]) -> None:
        """Every process takes part in gathering and probing, since each may hold only a slice."""
        accelerator, is_sharded = trainer.accelerator, Distribution.of(self.settings).sharded
        whole = accelerator.get_state_dict(trainer.model_wrapped) if is_sharded else None
        model = accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False).eval()
        learned = [name for name, weight in model.named_parameters() if weight.requires_grad]
        probed = probe(model, self._probe_tokens(rows), accelerator.device) if self.lora.enabled else None
        if not trainer.is_world_process_zero():
            return
        weights = whole or model.state_dict()
        if not all(weights[name].isfinite().all() for name in learned if name in weights):
            raise InputError("Training diverged. Lower dpo.learning_rate, in a new run_dir.")
        # Unless told, PEFT asks the Hub whether the vocabulary has changed.
        of_adapter = {"save_embedding_layers": False, "selected_adapters": ["default"]}
        save_weights(model, folder, state_dict=whole, **(of_adapter if self.lora.enabled else {}))
        if self.chat.vision and not self.lora.enabled:
            self.chat.vision.processor.save_pretrained(folder)
        self.chat.tokenizer.save_pretrained(folder)
        checkpoint = CheckpointFolder(folder)
        if probed:
            checkpoint.probe.write(probed)
        steps = [step for step in trainer.state.log_history if "loss" in step]
        checkpoint.log.write(
            TrainingResult(
                pairs=len(rows), learning_rate=trainer.args.learning_rate, packed=trainer.packed, steps=steps
            )
        )

    def _probe_tokens(self, rows: Sequence[Row]) -> list[int]:
        """Text alone, which any server can score."""
        row = min(rows, key=lambda row: len(row["prompt_ids"]))
        tokens = (
            row["prompt_ids"] + row["rejected_ids" if "rejected_ids" in row else "chosen_ids"][:PROBE_TOKENS]
        )
        marks = set(self.chat.tokenizer.added_tokens_decoder) if "pictures" in row else ()
        return [token for token in tokens if token not in marks]

    @contextmanager
    def _explained(self, activity: str) -> Iterator[None]:
        try:
            with explain_out_of_memory(activity, _MEMORY_CURE), without_cudnn_attention():
                yield
        except (RuntimeError, CalledProcessError) as error:
            if isinstance(error, RuntimeError) and "C compiler" not in str(error):
                raise
            raise InputError(
                "TRL's GPU kernels could not be compiled. Install a C compiler and Python's headers, as with "
                f"`apt install gcc python3-dev`. ({str(error)[:200]})"
            ) from error
