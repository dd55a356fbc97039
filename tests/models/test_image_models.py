"""Our vectors against those of the transformers library, used as its model cards show."""

import shutil

import numpy as np
import pytest
import skimage.data
from PIL import Image

from mediastorm.errors import UsageError
from mediastorm.features.extractors import choose_extractor, rebuild_extractor
from mediastorm.features.sandbox import ExtractorSandbox
from support.pictures import coffee, encoded, noise

pytestmark = pytest.mark.models

PICTURES = [coffee(), Image.fromarray(skimage.data.chelsea()).rotate(90, expand=True)]
FILES = [encoded(picture) for picture in PICTURES]
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture
def library():
    import torch
    import transformers

    torch.manual_seed(0)
    with torch.no_grad():
        yield transformers


def assert_same(outcomes, theirs):
    theirs = theirs.flatten(1)
    ours = np.concatenate([one.vectors for one in outcomes])
    np.testing.assert_allclose(ours, theirs / theirs.norm(dim=1, keepdim=True), atol=1e-5)


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_a_model_by_name_gives_the_librarys_vectors(library, name):
    chosen = choose_extractor(name)
    assert (len(chosen.description.revision), chosen.description.words) == (40, False)
    inputs = library.AutoImageProcessor.from_pretrained(name)(PICTURES, return_tensors="pt")
    output = library.AutoModel.from_pretrained(name)(**inputs)
    # This ViT has no weights for its pooler, whose output is therefore random.
    assert_same(
        chosen.extract_all(FILES, False), output.last_hidden_state[:, 0] if "vit" in name else output.pooler_output
    )


def test_the_sandbox_loads_the_pinned_commit_and_takes_a_thin_strip():
    chosen = choose_extractor("facebook/dinov2-small")
    assert choose_extractor(f"facebook/dinov2-small@{chosen.description.revision}").description == chosen.description
    with ExtractorSandbox(chosen.description) as sandbox:
        cup, strip = sandbox.extract([FILES[0], encoded(noise(1, 50_000))])
    np.testing.assert_allclose(cup.vectors, chosen.extract(FILES[0]).vectors, atol=1e-5)
    assert strip.vectors.shape == (1, 384)


@pytest.fixture
def clip(library, tmp_path):
    """With random weights, in a folder."""
    letters = [*"abcdefghijklmnopqrstuvwxyz"]
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = library.CLIPTokenizer(vocab={token: at for at, token in enumerate(tokens)}, merges=[])
    text = SMALL | {"vocab_size": len(tokens), "bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    model = library.CLIPModel(library.CLIPConfig(text_config=text, vision_config=SMALL, projection_dim=16)).eval()
    processor = library.CLIPProcessor(library.CLIPImageProcessor(), tokenizer)
    for part in (model, processor):
        part.save_pretrained(tmp_path / "clip")
    return model, processor, tmp_path / "clip"


def test_both_sides_of_a_clip_in_a_folder_are_the_librarys_and_a_change_is_noticed(clip):
    model, processor, folder = clip
    texts, chosen = ["a red bicycle", "cat"], choose_extractor(str(folder))
    theirs = model(**processor(images=PICTURES, text=texts, padding=True, return_tensors="pt"))
    assert_same(chosen.extract_all(FILES, False), theirs.image_embeds)
    ours = chosen.network.of_texts([*texts, "long " * 100], True)[:2]
    np.testing.assert_allclose(ours / np.linalg.norm(ours, axis=1, keepdims=True), theirs.text_embeds, atol=1e-5)

    (folder / "README.md").write_text("not a part of the model")
    assert rebuild_extractor(chosen.description).description == chosen.description
    processor.image_processor.image_mean = [0, 0, 0]
    processor.save_pretrained(folder)
    with pytest.raises(UsageError, match="has changed"):
        rebuild_extractor(chosen.description)
    shutil.rmtree(folder)
    with pytest.raises(UsageError, match="is not there"):
        rebuild_extractor(chosen.description)


def test_an_exported_clip_gets_its_own_mean_and_crop(library, tmp_path):
    import torch

    model = library.CLIPVisionModelWithProjection(library.CLIPVisionConfig(**SMALL, projection_dim=16)).eval()
    (processor := library.CLIPImageProcessorPil()).save_pretrained(tmp_path)
    pixels, path = processor(PICTURES, return_tensors="pt").pixel_values, tmp_path / "onnx" / "vision_model.onnx"
    path.parent.mkdir()
    names = {"input_names": ["pixel_values"], "output_names": ["image_embeds"]}
    open_sides = {"pixel_values": dict(enumerate(["batch_size", "num_channels", "height", "width"]))}
    torch.onnx.export(model, (pixels,), path, **names, dynamic_axes=open_sides, dynamo=False)
    described = choose_extractor(str(path)).description
    (tmp_path / "preprocessor_config.json").unlink()  # the collection has it now
    assert_same(rebuild_extractor(described).extract_all(FILES, False), model(pixels).image_embeds)


def test_models_whose_vectors_would_be_random_are_refused(library, tmp_path):
    for folder in ("masking", "cut"):
        library.ViTImageProcessor().save_pretrained(tmp_path / folder)
    library.ViTMAEModel(library.ViTMAEConfig(**SMALL)).save_pretrained(tmp_path / "masking")
    with pytest.raises(UsageError, match="another vector each time"):
        choose_extractor(str(tmp_path / "masking"))
    library.ViTModel(library.ViTConfig(**SMALL)).save_pretrained(tmp_path / "cut")
    library.ViTConfig(**SMALL | {"num_hidden_layers": 2}).save_pretrained(tmp_path / "cut")
    with pytest.raises(UsageError, match="lacks weights"):
        choose_extractor(str(tmp_path / "cut"))


def test_a_models_bfloat16_output_is_added_as_it_is(home):
    import torch

    vectors = torch.tensor([[0.1, 3e30], [1, 2]], dtype=torch.bfloat16, requires_grad=True)
    (collection := home.collection("c")).add(vectors, ["a", "b"])
    assert collection.get("a")[0].vector.tolist() == vectors[0].tolist()
    assert collection.search(vectors[1])[0][0].id == "b"


def test_a_wrong_name_says_what_to_check(tmp_path):
    with pytest.raises(UsageError, match="check the name"):
        choose_extractor("facebook/dinov2-smal")
    with pytest.raises(UsageError, match=r"has no config\.json"):
        choose_extractor(str(tmp_path))
    with pytest.raises(UsageError, match="takes no pictures"):
        choose_extractor("sentence-transformers/all-MiniLM-L6-v2")
