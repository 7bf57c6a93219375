"""Images as ordinary tokens, for families that only put an image's vectors in its placeholders' places.

Each vector gets an id beyond the vocabulary, which the embedding layer is taught to look up. To everything
else the model is then a text model: prompts that share an image share a prefix, and the vision tower, which
is never trained, sees each image once, not once per sample, reference score and training step.
"""

import bisect
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch

from rft.core.disk.images import image_id
from rft.core.identity import digest
from rft.models.generation.vision import Vision, image_inputs

_FIRST_ID = 2**24
_CACHE_BYTES = 2**30

_vectors: OrderedDict[str, torch.Tensor] = OrderedDict()
"""Outlives the model, which is loaded again for each checkpoint."""


class ImageTokens:
    def __init__(self, model: Any, vision: Vision) -> None:
        self._model = model
        self._vision = vision
        self._paths: list[str] = []
        self._starts = [_FIRST_ID]
        self._ids: dict[str, range] = {}
        quantized = getattr(model, "is_quantized", False)
        self._tower = digest(model.name_or_path, str(model.dtype), quantized, vision.processor_kwargs)
        self.teach(model)

    def teach(self, model: Any) -> None:
        """Make `model`, which has the same vision tower, know the ids too."""
        embedding = model.get_input_embeddings()
        look_up = embedding.forward
        embedding.forward = lambda tokens: self._fill(look_up(tokens * (tokens < _FIRST_ID)), tokens)

    def number(self, tokens: Sequence[int], images: Sequence[str]) -> list[int]:
        """`tokens` with the placeholders of `images` replaced by the ids of their vectors."""
        placeholder = self._model.config.image_token_id
        ids = (id for path in images for id in self._ids_of(path, placeholder))
        return [next(ids) if token == placeholder else token for token in tokens]

    def _ids_of(self, path: str, placeholder: int) -> range:
        identity = image_id(path)
        if identity not in self._ids:
            count = self._vision.expand([placeholder], self._vision.processor.image_token, [path]).count(
                placeholder
            )
            self._paths.append(path)
            self._starts.append(self._starts[-1] + count)
            self._ids[identity] = range(*self._starts[-2:])
        return self._ids[identity]

    def _fill(self, embedded: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        is_image = tokens >= _FIRST_ID
        owners = [(bisect.bisect(self._starts, id) - 1, id) for id in tokens[is_image].tolist()]
        if not owners:
            return embedded
        images = {number: self._vectors(self._paths[number]) for number in dict(owners)}
        vectors = torch.stack([images[number][id - self._starts[number]] for number, id in owners])
        return embedded.masked_scatter(is_image[..., None], vectors.to(embedded))

    def _vectors(self, path: str) -> torch.Tensor:
        key = f"{self._tower}/{image_id(path)}"
        if key not in _vectors:
            inputs = self._vision.inputs([self._vision.processor.image_token], [[path]]).to(
                self._model.device
            )
            pixels = {name: value for name, value in image_inputs(inputs).items() if "pixel" in name}
            # Outside inference mode, so that training can use what sampling computed.
            with (
                torch.inference_mode(False),
                torch.no_grad(),
                torch.autocast(self._model.device.type, enabled=False),
            ):
                output = self._model.get_image_features(**pixels, return_dict=True).pooler_output
                _vectors[key] = torch.cat([part.flatten(0, -2) for part in output]).cpu()
            while len(_vectors) > max(1, _CACHE_BYTES // _vectors[key].nbytes):
                _vectors.popitem(last=False)
        _vectors.move_to_end(key)
        return _vectors[key]
