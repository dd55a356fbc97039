"""Real neural embeddings for the benchmarks, made once and then kept in the user's cache.

The models see small crops and short sentences, so that two cores make each set in minutes. No query comes from a photo
or a module that the data comes from.
"""

import contextlib
import csv
import itertools
import random
import re
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mediastorm.bench.photo_vectors import cache_folder, photos_under, save_rows
from mediastorm.features.models.network import import_extra
from mediastorm.io.allocator import keep_freed_memory
from mediastorm.progress import Report

Embedded = dict[str, np.ndarray]  # "base", "queries" and, if there are queries of another kind, "other"

_QUERIES = 5000
_HELD_OUT_PHOTOS = 500
_BATCH = 256
_PHRASES = ("{}", "a photo of {}", "a close-up of {}", "a drawing of {}", "{} on a shelf", "{} on a white background")


def embeddings(kind: str, folder: Path, report: Report) -> Embedded:
    photos = photos_under(folder)
    cache = cache_folder(f"{kind}1", folder, photos)
    if not (cache / "base.npy").exists():
        report(f"Making the embeddings of {kind}, which takes some minutes")
        random.Random(0).shuffle(photos)
        keep_freed_memory()
        with _quick_inference() as torch:
            made = _MAKERS[kind](torch, folder, photos)
        for name in sorted(made, reverse=True):  # "base" comes last
            save_rows(cache / f"{name}.npy", made[name])
    return {path.stem: np.load(path, mmap_mode="r") for path in cache.glob("*.npy")}


def _resnet(torch: Any, _: Path, photos: list[Path]) -> Embedded:
    library = import_extra("timm", "timm")
    model = library.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0, global_pool="")
    mean, deviation = (torch.tensor(values) for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))

    def pixels(crops: np.ndarray) -> Any:
        return ((torch.as_tensor(crops) / 255 - mean) / deviation).permute(0, 3, 1, 2)

    if torch.is_autocast_enabled("cpu"):
        model = torch.fx.experimental.optimization.fuse(model.eval()).to(memory_format=torch.channels_last)
    else:  # without bfloat16, 8 bits halve the time
        tracing = import_extra("torch.ao.quantization.quantize_fx", "timm")
        chance = np.random.default_rng(0)
        sample = pixels(np.stack([crop for photo in photos[-500:] for crop in _crops(photo, 1, 64, chance)]))
        model = tracing.prepare_fx(model.eval(), torch.ao.quantization.get_default_qconfig_mapping(), (sample,))
        model(sample)  # which finds each layer's range
        model = tracing.convert_fx(model)
    return _of_crops(lambda crops: model(pixels(crops)).float().mean((2, 3)), photos, 1_000_000, 64)


def _siglip(torch: Any, folder: Path, photos: list[Path]) -> Embedded:
    library, name = import_extra("transformers", "transformers"), "google/siglip-base-patch16-224"
    model, tokenizer = library.AutoModel.from_pretrained(name).eval(), library.AutoTokenizer.from_pretrained(name)

    def of_crops(crops: np.ndarray) -> Any:
        pixels = (torch.as_tensor(crops) / 127.5 - 1).permute(0, 3, 1, 2)
        return model.get_image_features(pixel_values=pixels, interpolate_pos_encoding=True).pooler_output

    def of_texts(texts: list[str]) -> Any:
        tokens = tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt")
        return model.get_text_features(**tokens).pooler_output

    tables = (csv.DictReader(path.read_text().splitlines()) for path in folder.glob("*.csv"))
    classes = {row["class"] for table in tables for row in table} or {photo.parent.name for photo in photos}
    texts = [phrase.format(re.sub("[-_]", " ", one)) for one in sorted(classes) for phrase in _PHRASES]
    random.Random(0).shuffle(texts)
    return {"other": _in_batches(of_texts, texts[:1000])} | _of_crops(of_crops, photos, 100_000, 48)


def _minilm(torch: Any, *_: Any) -> Embedded:
    library = import_extra("sentence_transformers", "transformers")
    model = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    roots = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")}
    modules = sorted({path for root in roots for path in root.rglob("*.py")})
    random.Random(0).shuffle(modules)
    texts: dict[str, dict[str, None]] = {"queries": {}, "other": {}, "base": {}}
    for number, path in enumerate(modules):
        names, sentences = _words_in(path)
        texts["queries" if number % 20 == 0 else "base"] |= dict.fromkeys(sentences)
        texts["other"] |= dict.fromkeys(names[:2])
    texts["queries"] = {text: None for text in texts["queries"] if text not in texts["base"]}
    chosen = {
        name: random.Random(0).sample(list(own), min(len(own), 100_000 if name == "base" else _QUERIES))
        for name, own in texts.items()
    }
    return {name: model.encode(own, batch_size=_BATCH).astype(np.float32) for name, own in chosen.items()}


def _words_in(module: Path) -> tuple[list[str], list[str]]:
    """Its functions' names as keywords, and the sentences of its docstrings and comments."""
    source = module.read_text(errors="replace")
    names = [name.replace("_", " ") for name in re.findall(r"def ([a-z]+(?:_[a-z]+){1,4})\(", source)]
    prose = re.findall(r'"""(.*?)"""', source, re.DOTALL)
    prose += [one.replace("# ", "") for one in re.findall(r"(?:# .*\n *)+", source)]
    sentences = (" ".join(one.split()) for text in prose for one in re.split(r"(?<=[.?!:])\s|\n\s*\n", text))
    return names, [one for one in sentences if re.fullmatch(r"[A-Za-z][A-Za-z ,'-]{20,110}[.?!]?", one)]


def _of_crops(embed: Callable[[np.ndarray], Any], photos: list[Path], count: int, side: int) -> Embedded:
    held_out, chance = min(_HELD_OUT_PHOTOS, max(1, len(photos) // 10)), np.random.default_rng(0)

    def rows(some: list[Path], wanted: int) -> np.ndarray:
        crops = (crop for photo in some for crop in _crops(photo, -(-wanted * 102 // 100 // len(some)), side, chance))
        made = _in_batches(lambda batch: embed(np.stack(batch)), itertools.islice(crops, wanted))
        return made[chance.permutation(len(made))]

    return {"queries": rows(photos[:held_out], _QUERIES), "base": rows(photos[held_out:], count)}


def _crops(path: Path, count: int, side: int, chance: np.random.Generator) -> Iterator[np.ndarray]:
    photo = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    for _ in range(0 if photo is None else count):
        assert photo is not None
        rows, cols = extent = np.ceil(np.array(photo.shape[:2]) * chance.uniform(0.25, 0.9, 2)).astype(int)
        top, left = chance.integers(0, np.array(photo.shape[:2]) - extent + 1)
        crop = cv2.resize(photo[top : top + rows, left : left + cols], (side, side), interpolation=cv2.INTER_AREA)
        if np.ptp(crop[::4, ::4, 1]) > 8:  # flat crops would be copies of each other
            yield crop


def _in_batches(embed: Callable[[list], Any], inputs: Iterable) -> np.ndarray:
    remaining = iter(inputs)
    batches = iter(lambda: list(itertools.islice(remaining, _BATCH)), [])
    return np.concatenate([embed(batch).float().numpy() for batch in batches])


@contextlib.contextmanager
def _quick_inference() -> Iterator[Any]:
    torch = import_extra("torch", "transformers")
    import_extra("torch.fx.experimental.optimization", "transformers")
    with torch.no_grad(), torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
        yield torch


_MAKERS: dict[str, Callable[[Any, Path, list[Path]], Embedded]] = {
    "resnet": _resnet,
    "siglip": _siglip,
    "minilm": _minilm,
}
