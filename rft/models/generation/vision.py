"""A vision model's processor: how many tokens an image takes, and the tensors that the model is given."""

import functools
import inspect
import re
from collections.abc import Collection, Sequence
from typing import Any

from rft.core import errors
from rft.core.config.model import ModelSettings
from rft.core.disk.images import ImageError, open_image
from rft.core.errors import InputError
from rft.models.families import INTERNVL_ORIGINAL, PHI3_VISION, family_of

# Whatever a processor returns beside these is about the images.
_TEXT_INPUTS = ("input_ids", "attention_mask")
_OPTIONAL_PACKAGES = re.compile("torchvision|num2words|timm|einops")


class NoProcessorError(InputError):
    """The model cannot be shown images here. Text may still work."""


class Vision:
    def __init__(self, processor: Any, tokenizer: Any, processor_kwargs: dict[str, Any]) -> None:
        self.processor = processor
        self.tokenizer = tokenizer
        self.processor_kwargs = processor_kwargs
        self._size = functools.lru_cache(maxsize=2**20)(lambda path: open_image(path).size)
        self._expansions: dict[tuple[int, int], list[int]] = {}

    def inputs(self, texts: Sequence[str], images: Sequence[Sequence[str]], **options: Any) -> Any:
        """The processor's tensors for rendered prompts, each with its own images."""
        return self.processor(
            text=list(texts),
            images=[[open_image(path) for path in own] for own in images if own] or None,
            add_special_tokens=False,
            return_tensors="pt",
            **self.processor_kwargs | options,
        )

    def expand(self, tokens: list[int], text: str, images: Sequence[str]) -> list[int]:
        """`tokens`, which spell `text`, with each image's placeholder replaced as the processor would."""
        placeholder = getattr(self.processor, "image_token", None)
        marks = self.tokenizer.encode(placeholder, add_special_tokens=False) if placeholder else []
        if len(marks) != 1 or tokens.count(marks[0]) != len(images) or not self.tokens_follow_size:
            return self._tokens(text, images)
        paths, expanded = iter(images), []
        for token in tokens:
            expanded += self._expansion(placeholder, next(paths)) if token == marks[0] else [token]
        return expanded

    @property
    def tokens_follow_size(self) -> bool:
        """Where an image's tokens depend on its size alone, counting them needs no pixels."""
        return type(self.processor).__name__.startswith(
            ("Idefics3", "SmolVLM", "Qwen2VL", "Qwen2_5_VL", "Qwen3VL", "InternVL", "Pixtral")
        )

    def _expansion(self, placeholder: Any, path: str) -> list[int]:
        size = self._size(path)
        if size not in self._expansions:
            self._expansions[size] = self._tokens(placeholder, [path])
        return self._expansions[size]

    def _tokens(self, text: str, images: Sequence[str]) -> list[int]:
        try:
            return self.inputs([text], [images])["input_ids"][0].tolist()
        except ValueError as error:
            raise ImageError(f"the model's processor refuses {', '.join(images)}: {error}") from None


class _Phi3Vision(Vision):
    """Only for counting tokens. Its processor takes one prompt, and its settings when it is loaded."""

    def expand(self, tokens: list[int], text: str, images: Sequence[str]) -> list[int]:
        return self.processor(text, list(map(open_image, images)))["input_ids"][0].tolist()


class _OriginalInternVL(Vision):
    """Only for counting tokens. There is no processor: vLLM cuts the tiles by the model's config."""

    def __init__(self, config: Any, tokenizer: Any, processor_kwargs: dict[str, Any]) -> None:
        super().__init__(None, tokenizer, processor_kwargs)
        self._config = config

    def expand(self, tokens: list[int], text: str, images: Sequence[str]) -> list[int]:
        tower = self._config.vision_config
        per_tile = int((tower.image_size // tower.patch_size * self._config.downsample_ratio) ** 2)
        for path in images:
            text = text.replace("<image>", f"<img>{'<IMG_CONTEXT>' * per_tile * self._tiles(path)}</img>", 1)
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _tiles(self, path: str) -> int:
        from transformers.models.got_ocr2.image_processing_pil_got_ocr2 import get_optimal_tiled_canvas

        settings, edge = vars(self._config) | self.processor_kwargs, self._config.vision_config.image_size
        if not settings["dynamic_image_size"]:
            return 1
        limits = settings["min_dynamic_patch"], settings["max_dynamic_patch"]
        columns, rows = get_optimal_tiled_canvas(self._size(path)[::-1], (edge, edge), *limits)
        return columns * rows + (settings["use_thumbnail"] and columns * rows > 1)


def image_inputs(inputs: Any) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if name not in _TEXT_INPUTS}


def has_vision(config: Any) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

    return config.model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES or any(
        hasattr(config, name) for name in ("vision_config", "img_processor")
    )


def load_vision(settings: ModelSettings, config: Any, tokenizer: Any, key: str) -> Vision:
    family = family_of(config)
    kwargs = family.processor_kwargs_with(settings.processor_kwargs)
    if family is INTERNVL_ORIGINAL:
        _refuse_unknown(settings, ("dynamic_image_size", "max_dynamic_patch", "min_dynamic_patch"))
        return _OriginalInternVL(config, tokenizer, kwargs)
    if family is PHI3_VISION:
        _refuse_unknown(settings, ("num_crops",))
        return _Phi3Vision(_load_processor(settings, config, key, kwargs), tokenizer, kwargs)
    processor = _load_processor(settings, config, key, {"mistral_format": False})
    if known := getattr(processor.image_processor, "valid_kwargs", None):
        _refuse_unknown(settings, known.__annotations__)
    # A processor may add tokens, and often holds the only chat template.
    processor.tokenizer.chat_template = getattr(processor, "chat_template", None) or tokenizer.chat_template
    return Vision(processor, processor.tokenizer, kwargs)


def _refuse_unknown(settings: ModelSettings, known: Collection[str]) -> None:
    """A processor takes a setting that it does not know without a word."""
    for name in settings.processor_kwargs:
        if name not in known:
            raise InputError(
                f"model.processor_kwargs.{name} has no effect on {settings.name}. "
                f"Its settings are {', '.join(sorted(known))}."
            )


def _load_processor(settings: ModelSettings, config: Any, key: str, options: dict[str, Any]) -> Any:
    from transformers import AutoProcessor
    from transformers.models.auto.processing_auto import PROCESSOR_MAPPING

    failure = f"The image processor of {key}={settings.name}"
    other_way = "Serve it with `vllm serve`, and give the server's URL."
    try:
        kind = PROCESSOR_MAPPING.get(type(config), None)
        video = kind and "video_processor" in kind.get_attributes()
        optional = (
            video and getattr(inspect.signature(kind).parameters.get("video_processor"), "default", 0) is None
        )
        processor = (_without_video(kind) if optional else AutoProcessor).from_pretrained(
            settings.name, trust_remote_code=settings.trust_remote_code, **options
        )
    except (OSError, ValueError, ImportError) as error:
        cause = " ".join(str(error).split())
        if isinstance(error, ImportError) and (package := _OPTIONAL_PACKAGES.search(cause.lower())):
            raise NoProcessorError(f"{failure} needs another package: pip install {package[0]}.") from None
        if "trust_remote_code" in cause:
            other_way = f"If you trust its own code, set {errors.key('model.trust_remote_code=true')}."
        raise NoProcessorError(f"{failure} cannot be loaded ({cause[:300]}). {other_way}") from None
    if not (hasattr(processor, "image_processor") and hasattr(processor, "tokenizer")):
        raise NoProcessorError(f"{failure} is not one that transformers knows. {other_way}")
    return processor


def _without_video(kind: Any) -> Any:
    """Video processors need torchvision, which images do not."""
    attributes = [name for name in kind.get_attributes() if name != "video_processor"]
    return type(kind.__name__, (kind,), {"get_attributes": classmethod(lambda _: attributes)})
