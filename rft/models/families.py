"""What each family of models needs. The family is read from the model's config, never its name."""

from dataclasses import dataclass, field
from typing import Any

from rft.core.errors import InputError

_PIXEL_LIMITS = {"min_pixels": "shortest_edge", "max_pixels": "longest_edge"}
_INTERNVL_STOPS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|end|>")
# Where Mistral's own files lie beside transformers', vLLM would pick those, which name layers otherwise.
_NOT_MISTRALS_OWN = ("--config-format", "hf", "--tokenizer-mode", "hf", "--load-format", "hf")
_GPT_OSS = (
    "gpt-oss cannot be a policy: its MXFP4 weights cannot be trained, and it replies in channels. As a "
    "reflector, serve it with `vllm serve`, and use reflector=server."
)
_RECURRENT_LAYERS = ("mamba", "linear_attention", "conv", "hybrid")


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    model_types: tuple[str, ...] = ()
    """Of the model, or of its vision tower."""
    processor_kwargs: dict[str, Any] = field(default_factory=dict)
    """For the image processor, in sampling and training alike. `model.processor_kwargs` overrides them."""
    placeholder: str | None = None
    """Written into the text for each image, where the template takes only strings. `{number}` starts at 1."""
    stop_tokens: tuple[str, ...] = ()
    """Those that the tokenizer has end an answer too."""
    vllm_args: tuple[str, ...] = ()
    vllm_obstacle: str | None = None
    """Why vLLM cannot serve it, with the cure."""
    transformers_obstacle: str | None = None
    """Why transformers can neither sample nor train it, with the cure."""
    spreads_over_gpus: bool = False
    """Whether the transformers back end divides its layers among all GPUs."""

    def check(self, backend: str) -> None:
        obstacle = self.transformers_obstacle if backend == "transformers" else self.vllm_obstacle
        if obstacle:
            raise InputError(obstacle)

    def processor_kwargs_with(self, given: dict[str, Any]) -> dict[str, Any]:
        return _as_pixel_limits(given) if self is QWEN_VL else self.processor_kwargs | given


QWEN_VL = Family(
    name="Qwen-VL",
    model_types=("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"),
    # Reason-RFT's limits, in pixels.
    processor_kwargs={"size": {"shortest_edge": 3136, "longest_edge": 480_000}},
)
PHI3_VISION = Family(
    name="Phi-3 Vision",
    model_types=("phi3_v",),
    placeholder="<|image_{number}|>\n",
    stop_tokens=("<|end|>", "<|endoftext|>"),
    transformers_obstacle=(
        "Phi-3 Vision's own code does not run on transformers 5, so it cannot be trained, and only vLLM "
        "can sample it. Use backend=vllm, with the model as a reflector."
    ),
)
INTERNVL_ORIGINAL = Family(
    name="InternVL",
    model_types=("internvl_chat",),
    placeholder="<image>\n",
    stop_tokens=_INTERNVL_STOPS,
    transformers_obstacle=(
        "An original InternVL checkpoint has no processor, so it cannot be trained, and only vLLM can sample "
        "it. Name its conversion, such as OpenGVLab/InternVL3-2B-hf, or use backend=vllm for a reflector."
    ),
)
_FAMILIES = (
    QWEN_VL,
    PHI3_VISION,
    INTERNVL_ORIGINAL,
    Family(name="InternVL", model_types=("internvl",), stop_tokens=_INTERNVL_STOPS),
    Family(
        name="Llama Vision",
        model_types=("mllama",),
        vllm_obstacle="vLLM dropped Llama Vision after version 0.10.2. Use backend=transformers.",
        spreads_over_gpus=True,
    ),
    Family(
        name="Pixtral",
        model_types=("pixtral",),
        # Its templates disagree on how the parts of a turn are spelled; all of them take a string.
        placeholder="[IMG]",
        vllm_args=_NOT_MISTRALS_OWN,
    ),
    Family(
        name="Mistral",
        model_types=("mistral", "ministral", "ministral3", "mixtral"),
        vllm_args=_NOT_MISTRALS_OWN,
    ),
    Family(name="gpt-oss", model_types=("gpt_oss",), vllm_obstacle=_GPT_OSS, transformers_obstacle=_GPT_OSS),
    # Cut into tiles, one image would take up to 17 times the tokens.
    Family(
        name="SmolVLM", model_types=("idefics3", "smolvlm"), processor_kwargs={"do_image_splitting": False}
    ),
)
_DEFAULT = Family(name="default")


def family_of(config: Any) -> Family:
    # Pixtral calls itself llava or mistral3; only its tower tells.
    tower = getattr(getattr(config, "vision_config", None), "model_type", None)
    for model_type in (config.model_type, tower if config.model_type in ("llava", "mistral3") else None):
        for family in _FAMILIES:
            if model_type in family.model_types:
                return family
    return _DEFAULT


def recurrent_layers(config: Any) -> set[str]:
    """The kinds that it has. A family that is named hybrid may have plain members, as granite-4.0-350m is."""
    text = config.get_text_config()
    kinds = getattr(text, "layer_types", None) or getattr(text, "layers_block_type", None) or ()
    return set(kinds) & set(_RECURRENT_LAYERS)


def _as_pixel_limits(given: dict[str, Any]) -> dict[str, Any]:
    """Both limits under `size`, the one spelling that no version of transformers or vLLM ignores."""
    size = given.get("size", {})
    if not isinstance(size, dict) or size.keys() - _PIXEL_LIMITS.values():
        raise InputError(
            "model.processor_kwargs.size has no such form for Qwen-VL. "
            "Set model.processor_kwargs.max_pixels or model.processor_kwargs.min_pixels."
        )
    for name, edge in _PIXEL_LIMITS.items():
        if name in given:
            if edge in size:
                raise InputError(f"model.processor_kwargs.{name} and size.{edge} are one setting. Keep one.")
            size = size | {edge: given[name]}
    size = QWEN_VL.processor_kwargs["size"] | size
    least, most = size["shortest_edge"], size["longest_edge"]
    if not (type(least) is type(most) is int and 0 < least <= most):
        raise InputError(
            f"model.processor_kwargs gives min_pixels={least} and max_pixels={most}. "
            "Set whole numbers above 0, with min_pixels no larger than max_pixels."
        )
    return {name: value for name, value in given.items() if name not in _PIXEL_LIMITS} | {"size": size}
