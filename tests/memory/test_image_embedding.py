import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from rft.core.errors import InputError
from rft.memory.embedders.images import with_colours
from rft.memory.embedders.text import SentenceEmbedder
from tests.memory.records import picture

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SIGHT = SMALL | {"image_size": 32, "patch_size": 8}
CROPPING = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}


@pytest.fixture
def encoder(tmp_path):
    def save(family):
        torch.manual_seed(0)
        if family == "dinov2":
            model = transformers.Dinov2Model(transformers.Dinov2Config(**SIGHT))
            processor = transformers.BitImageProcessorPil(**CROPPING)
        elif family == "clip":
            model = transformers.CLIPModel(transformers.CLIPConfig(text_config=SMALL, vision_config=SIGHT))
            processor = transformers.CLIPImageProcessorPil(**CROPPING)
        else:
            model = transformers.ViTModel(transformers.ViTConfig(**SIGHT), add_pooling_layer=False)
            processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
        for part in (model, processor):
            part.save_pretrained(tmp_path / family)
        return str(tmp_path / family)

    return save


@pytest.mark.parametrize("family", ["dinov2", "clip", "vit"])
def test_a_vector_depends_on_the_whole_image_and_on_nothing_else(encoder, tmp_path, family):
    folder = encoder(family)
    blank = picture(tmp_path / "blank.png", "white")
    edged = picture(tmp_path / "edged.png", "black", "rectangle", (0, 0, 2, 63))
    vectors = SentenceEmbedder(image_embedder=folder).embed_images([blank, edged])
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1)
    assert np.allclose(SentenceEmbedder(image_embedder=folder).embed_images([edged]), vectors[1], atol=1e-5)
    features = vectors[:, :16] / np.linalg.norm(vectors[:, :16], axis=1, keepdims=True)
    assert not np.allclose(*features, atol=1e-5)


def test_the_same_pixels_are_embedded_once(encoder, tmp_path, monkeypatch):
    embedder, red = SentenceEmbedder(image_embedder=encoder("dinov2")), picture(tmp_path / "red.png", "red")
    vectors = embedder.embed_images([red])
    monkeypatch.setattr(transformers.Dinov2Model, "forward", None)
    assert np.array_equal(embedder.embed_images([shutil.copy(red, tmp_path / "copy.png")]), vectors)


def test_colour_and_place_count_where_the_model_sees_no_difference(tmp_path):
    def vector(colour, left):
        with Image.open(picture(tmp_path / "disc.png", colour, box=(left, 4, left + 20, 24))) as image:
            return with_colours(np.ones(4), image)

    red = vector("red", 4)
    assert red @ vector("red", 5) > red @ vector("red", 40) > red @ vector("blue", 40)


@pytest.mark.parametrize(("folder", "cause"), [("missing", "does not exist"), ("", "could not be loaded")])
def test_what_is_no_image_encoder_is_the_users_to_fix(tmp_path, folder, cause):
    embedder = SentenceEmbedder(image_embedder=str(tmp_path / folder))
    with pytest.raises(InputError, match=f"image embedder.*{cause}"):
        embedder.embed_images([picture(tmp_path / "red.png", "red")])
