"""Turning images into unit vectors: what a vision model sees, and the colours and places that it ignores."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from rft.core.config.schema import MemorySettings
from rft.core.disk.images import image_id, open_image
from rft.memory.embedders.encoders import RecentVectors, load_encoder

DEFAULT_IMAGE_EMBEDDER = MemorySettings.image_embedder

_CACHED_IMAGES = 50_000
_BATCH = 16
# Each part's share of the similarity of two images.
_MODEL_SHARE, _PALETTE_SHARE, _LAYOUT_SHARE = 0.7, 0.25, 0.05
_PALETTE_LEVELS = 4
_LAYOUT_CELLS = 4


class ImageEncoder:
    """A transformers vision model, by Hub id or folder. It is loaded when the first image is embedded."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._recent = RecentVectors(_CACHED_IMAGES)

    def embed(self, paths: Sequence[str]) -> np.ndarray:
        ids = [image_id(path) for path in paths]
        path_of = dict(zip(ids, paths, strict=True))
        return self._recent.rows(ids, lambda unseen: self._encode([path_of[id] for id in unseen]))

    def _encode(self, paths: list[str]) -> Iterator[np.ndarray]:
        for start in range(0, len(paths), _BATCH):
            images = [open_image(path) for path in paths[start : start + _BATCH]]
            yield from map(with_colours, self._features(images), images)

    def _features(self, images: list[Image.Image]) -> np.ndarray:
        processor, model = self._model
        import torch

        whole: dict[str, Any] = {}
        if crop := getattr(processor, "crop_size", None):
            # Squeezed, not cropped: what matters may lie at the edge.
            whole = {"do_center_crop": False, "size": {"height": crop["height"], "width": crop["width"]}}
        pixels = processor(images=images, return_tensors="pt", **whole)["pixel_values"]
        with torch.inference_mode():
            output = model(pixel_values=pixels)
        # Checkpoints often lack a ViT's dense pooler, which is then random, and another in each process.
        pooled = None if hasattr(getattr(model, "pooler", None), "dense") else output.get("pooler_output")
        return (output.last_hidden_state[:, 0] if pooled is None else pooled).flatten(1).numpy()

    @cached_property
    def _model(self) -> tuple[Any, Any]:
        def load(local: bool) -> tuple[Any, Any]:
            from transformers import AutoImageProcessor, AutoModel

            options: dict[str, Any] = {"local_files_only": local, "trust_remote_code": False}
            # One back end everywhere, since torchvision's would give a store slightly different vectors.
            processor = AutoImageProcessor.from_pretrained(self._name, backend="pil", **options)
            model = AutoModel.from_pretrained(self._name, dtype="float32", **options)
            tower = getattr(model, "vision_model", model)
            if tower.main_input_name != "pixel_values":
                raise ValueError("it does not encode an image alone")
            return processor, tower.eval()

        expected = f"an image encoder, such as {DEFAULT_IMAGE_EMBEDDER}"
        return load_encoder("image embedder", self._name, load, expected)


def with_colours(features: np.ndarray, image: Image.Image) -> np.ndarray:
    parts = ((features, _MODEL_SHARE), (_palette(image), _PALETTE_SHARE), (_layout(image), _LAYOUT_SHARE))
    return _unit(np.concatenate([math.sqrt(share) * _unit(part) for part, share in parts])).astype(np.float32)


def _palette(image: Image.Image) -> np.ndarray:
    """A histogram of colours, flattened by a root so that the background does not drown a small object."""
    pixels = np.asarray(image.resize((128, 128), Image.Resampling.NEAREST)).reshape(-1, 3)
    bins = (pixels // (256 // _PALETTE_LEVELS)) @ _PALETTE_LEVELS ** np.arange(3)
    return np.cbrt(np.bincount(bins, minlength=_PALETTE_LEVELS**3))


def _layout(image: Image.Image) -> np.ndarray:
    """A thumbnail, less its mean colour."""
    cells = np.asarray(image.resize((_LAYOUT_CELLS, _LAYOUT_CELLS), Image.Resampling.BOX), float)
    return (cells - cells.mean(axis=(0, 1))).reshape(-1)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1)
