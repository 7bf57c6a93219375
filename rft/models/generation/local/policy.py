"""The `transformers` back end: the model runs in this process, on any device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.errors import key
from rft.core.generation import Completion, Listener, Request
from rft.core.tools.calls import tools_of
from rft.core.types import Message, images_of
from rft.models.eight_bits import round_to_eight_bits
from rft.models.generation.chat import ChatFormat
from rft.models.generation.constraining import Constrainer
from rft.models.generation.local.decoding import Recent, decode_plain, decode_shared
from rft.models.generation.local.image_tokens import ImageTokens
from rft.models.generation.local.picking import Job
from rft.models.generation.local.prepacking import prepack
from rft.models.generation.pieces import Pieces
from rft.models.generation.vision import image_inputs
from rft.models.weights import (
    IMAGE_TOKEN_FAMILIES,
    explain_out_of_memory,
    free_memory,
    is_adapter,
    load_model,
    multiplies_in_eight_bits,
    tree_obstacle,
    without_cudnn_attention,
)

_NO_EIGHT_BITS = "int8 needs a CPU with AVX-512 VNNI, and a text model that shares prefixes."
_MEMORY_CURE = (
    "a lower backend.batch_size; in a run that has no samples yet, also model.dtype=bfloat16, "
    "model.quantization=4bit or a lower sampling.max_tokens; in `rft chat`, --dtype bfloat16 or --device cpu"
)


@dataclass(eq=False)
class TransformersPolicy:
    settings: ModelSettings
    backend: BackendSettings
    chat: ChatFormat
    say: Callable[[str], None]
    _checkpoint: Path | None = None
    _model: Any = None
    _image_tokens: ImageTokens | None = None
    _recent: Recent | None = None

    def stream(self, request: Request, write: Callable[[str], None]) -> Completion:
        ((_, completion),) = self.stream_all([request], [Listener(write)])
        return completion

    def stream_all(
        self, requests: Sequence[Request], listeners: Sequence[Listener]
    ) -> Iterator[tuple[int, Completion]]:
        pieces = {
            index: Pieces(self.chat, one.write, requests[index])
            for index, one in enumerate(listeners)
            if one.write
        }

        def watch(job: Job) -> None:
            (sample,) = job.samples

            def on_token() -> None:
                if listeners[job.index].gone:
                    job.max_tokens = 0
                elif job.index in pieces:
                    pieces[job.index].update(sample.tokens)

            sample.on_token = on_token

        for index, (completion,) in self.generate([replace(one, n=1) for one in requests], watch):
            if index in pieces:
                pieces[index].finish(completion)
            yield index, completion

    def generate(
        self, requests: Sequence[Request], watch: Callable[[Job], None] = lambda _: None
    ) -> Iterator[tuple[int, list[Completion]]]:
        jobs = []
        for index, request in enumerate(requests):
            prompt = self.chat.encode_prompt(request.messages)
            if (room := self.chat.context_length - len(prompt)) > 0:
                jobs.append(Job.of(index, request, prompt, room))
                for sample in jobs[-1].samples:
                    sample.matcher = self._constrainer.matcher(request)
                watch(jobs[-1])
            else:
                yield index, [Completion("", "overflow")] * request.n
        if not jobs:
            return
        cure = (
            _MEMORY_CURE
            if key("backend.batch_size")
            else "a smaller model, fewer images or a lower max_tokens"
        )
        with explain_out_of_memory("sampling", cure), without_cudnn_attention():
            if self._model is None:
                self._model = self._load()
            for job in self._decode(jobs):
                tools = tools_of(job.request.messages)
                yield (
                    job.index,
                    [
                        self.chat.completion(one.tokens, len(job.prompt), tools, one.log_likelihood)
                        for one in job.samples
                    ],
                )

    def log_likelihood(self, messages: list[Message], response: str) -> float | None:
        prompt, answer = self.chat.encode_prompt(messages), self.chat.encode_answer(response)
        if len(prompt) + len(answer) > self.chat.context_length:
            return None
        with explain_out_of_memory("sampling", _MEMORY_CURE), without_cudnn_attention():
            if self._model is None:
                self._model = self._load()
            with torch.inference_mode():
                tokens = torch.tensor([*prompt, *answer], device=self._model.device)
                output = self._model(input_ids=tokens[None, :-1], logits_to_keep=len(answer), use_cache=False)
                logits = output.logits[0, -len(answer) :].float()
                return -float(cross_entropy(logits, tokens[len(prompt) :], reduction="sum"))

    @cached_property
    def _constrainer(self) -> Constrainer:
        return Constrainer(self.chat)

    def _decode(self, jobs: list[Job]) -> Iterator[Job]:
        offered = [tool for job in jobs for tool in tools_of(job.request.messages)]
        limits = self.chat.stops(offered), self.backend.batch_size
        if self._can_share(jobs):
            if self._image_tokens:
                for job in jobs:
                    job.prompt = self._image_tokens.number(job.prompt, images_of(job.request.messages))
            self._recent = self._recent or Recent.of(self._model)
            try:
                yield from decode_shared(self._model, jobs, *limits, self._recent)
            except (Exception, KeyboardInterrupt):
                self._recent = None  # it may be half written, and `rft chat` goes on after Ctrl-C
                raise
        else:
            # Some processors take no batch in which only some prompts have images.
            for sees in (False, True):
                alike = [job for job in jobs if bool(images_of(job.request.messages)) == sees]
                yield from decode_plain(self._model, alike, *limits, self._image_inputs)

    def _image_inputs(self, jobs: list[Job]) -> dict[str, Any]:
        prompts = [job.request.messages for job in jobs]
        if self.chat.vision is None or not images_of(prompts[0]):
            return {}
        texts, images = list(map(self.chat.render, prompts)), list(map(images_of, prompts))
        inputs = self.chat.vision.inputs(texts, images, padding=True, padding_side="left")
        return image_inputs(inputs.to(self._model.device, dtype=self._model.dtype))

    def count_tokens(self, text: str) -> int:
        return self.chat.count_tokens(text)

    def use(self, checkpoint: Path | None) -> None:
        if checkpoint != self._checkpoint:
            self.release()
            self._checkpoint = checkpoint

    def release(self) -> None:
        if self._model is not None:
            self._model = self._image_tokens = self._recent = None
            free_memory()

    close = release

    def _load(self) -> Any:
        # Always from the files: unmerging an adapter would leave rounding errors in the weights.
        model = load_model(self.settings, self._checkpoint, spread=self.chat.family.spreads_over_gpus)
        # Merging into bfloat16 or 4-bit weights would round away much of what was learned.
        exact = model.dtype == torch.float32 and not getattr(model, "is_quantized", False)
        if is_adapter(self._checkpoint):
            from peft import PeftModel

            from rft.models.fused_lora import fuse_adapters

            adapted = PeftModel.from_pretrained(model, str(self._checkpoint), torch_device="cpu")
            model = adapted.merge_and_unload() if exact else adapted.get_base_model()
            fuse_adapters(model)
        # Other families may read a layer's weights directly.
        is_known = self.backend.share_prefixes and tree_obstacle(model, 1) is None
        # Training reuses the vectors that a vision tower gives here.
        if is_known and exact and multiplies_in_eight_bits(self.settings) and not self.chat.vision:
            round_to_eight_bits(model)
        else:
            if self.settings.dtype == "int8":
                self.say(f"{_NO_EIGHT_BITS} Sampling in {str(model.dtype).removeprefix('torch.')}.")
            if is_known:
                prepack(model)
        if self.chat.vision and model.config.model_type in IMAGE_TOKEN_FAMILIES:
            self._image_tokens = ImageTokens(model, self.chat.vision)
        return model.eval()

    def _can_share(self, jobs: list[Job]) -> bool:
        if not self.backend.share_prefixes:
            return False
        obstacle = tree_obstacle(self._model, max(len(job.prompt) + job.max_tokens for job in jobs))
        if obstacle:
            self.say(f"Sampling with plain generate: {obstacle}.")
        return obstacle is None
