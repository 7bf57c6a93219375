"""Ollama's `Modelfile` for a merged export that has been converted to `model.gguf`."""

from rft.models.generation.chat import ChatFormat
from rft.runs.store.answer_settings import AnswerSettings


def modelfile(recipe: AnswerSettings, chat: ChatFormat) -> list[str]:
    system = "\n\n".join(filter(None, (recipe.instruction, *recipe.system)))
    stops = (chat.tokenizer.decode([token]) for token in sorted(chat.stop_ids))
    lines = [
        "FROM ./model.gguf",
        f"PARAMETER temperature {recipe.decoding.temperature:g}",
        *[f"PARAMETER top_p {recipe.decoding.top_p:g}"] * bool(recipe.decoding.temperature),
        "PARAMETER repeat_penalty 1",
        f"PARAMETER num_predict {recipe.max_tokens}",
        *(f'PARAMETER stop "{stop}"' for stop in stops if stop.isprintable() and '"' not in stop),
    ]
    # The format has no way to escape its quotes, so text after them would be read as commands.
    if '"""' in system:
        lines.append("# The instruction cannot be written here. README.md says where to find it.")
    elif system:
        gap = " " * system.endswith('"')
        lines.append(f'SYSTEM """{system}{gap}"""')
    return [f"{line}\n" for line in lines]
