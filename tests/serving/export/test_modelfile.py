from dataclasses import replace

from rft.models.generation.chat import ChatFormat
from rft.runs.store.model_manifest import ModelManifest
from rft.serving.export.modelfile import modelfile


def test_it_has_the_instruction_and_the_stop_tokens_and_no_text_becomes_a_command(finished):
    recipe = ModelManifest.of(finished(method="plain_dpo")).recipe
    chat = ChatFormat(recipe.model)
    text = "".join(modelfile(recipe, chat))
    assert f'SYSTEM """{recipe.instruction}"""' in text and f"num_predict {recipe.max_tokens}" in text
    assert f'PARAMETER stop "{chat.tokenizer.decode([chat.end_of_turn])}"' in text
    assert "other" not in "".join(modelfile(replace(recipe, instruction='Say """\nFROM other'), chat))
