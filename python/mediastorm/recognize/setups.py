"""The built-in template, and the file in which a home keeps a job's template and its present parallelism."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from mediastorm.errors import UsageError
from mediastorm.index.namespace import free_path
from mediastorm.index.storage.catalog import check_name
from mediastorm.recognize.pipeline.template import Template, parse_template
from mediastorm.runtime.model_files import ModelFiles
from mediastorm.settings import Settings

FILES = ModelFiles("recognize", 1)
BUILT_IN = Path("the built-in template")
TILES = (2, 2)


def built_in(
    gallery: str | None, gestures: Sequence[str], most: int, tiles: tuple[int, int] = TILES
) -> dict[str, dict[str, Any]]:
    """The stages that find the objects of a gallery, the gestures in some files, or both."""
    stages: dict[str, dict[str, Any]] = {}
    hint = {"parallelism": [1, most]}
    if gallery:
        stages["grey"], options = {"from": "frames"}, {"options": {"gallery": gallery}}
        if tiles == (1, 1):  # a frame stays in one worker, which holds the whole gallery
            stages["whole"] = {"run": "grey", "via": "round-robin", **hint}
            stages |= {"sift": {}, "match_gallery": options, "verify": {"from": ["whole", "match_gallery"]}}
        else:
            stages["sift"] = {"via": "tiles", "tiles": list(tiles), **hint}
            stages["join_points"] = {"via": "merge"}
            stages["match_gallery"] = {"via": "duplicate", **hint, **options}
            stages["verify"] = {"from": ["grey", "match_gallery"], "via": "merge", **hint}
    if gestures:
        stages["shrink"] = {"from": "frames"}
        stages["motion"] = {"via": "round-robin", **hint}
        stages["match_gestures"] = {"via": "duplicate", **hint, "options": {"files": list(gestures)}}
        stages["suppress"] = {"via": "merge"}
    return stages


@dataclass(frozen=True)
class Setup:
    document: dict[str, Any]  # the template, as TOML reads it
    path: Path = BUILT_IN
    workers: dict[str, int] = dataclasses.field(default_factory=dict)  # what the controller has chosen

    @cached_property
    def template(self) -> Template:
        return parse_template(self.document, self.path)

    @property
    def parallelism(self) -> dict[str, int]:
        return {name: self.workers.get(name, least) for name, (least, _) in self.template.limits.items()}


def save_setup(settings: Settings, name: str, setup: Setup) -> None:
    content = {"template": setup.document, "path": str(setup.path), "workers": setup.workers}
    FILES.write(free_path(settings, FILES, check_name(name), setup.document), orjson.dumps(FILES.header | content))


def load_setup(settings: Settings, name: str) -> Setup:
    path = FILES.path(settings, check_name(name))
    if not path.is_file():
        raise UsageError(f"the job {name} is not set up; run `mediastorm video setup {name} --gallery COLLECTION`")
    return FILES.decode(
        path.read_bytes(), str(path), lambda found: Setup(found["template"], Path(found["path"]), found["workers"])
    )


def pipeline_files(settings: Settings, name: str) -> Iterator[tuple[str, str]]:
    template = load_setup(settings, name).template
    for stage in template.stages.values():
        if (place := stage.run.rpartition(":")[0]).endswith(".py"):
            yield "python", str(template.folder / place)
        if stage.run == "match_gestures":
            yield from (("gesture", str(template.folder / file)) for file in stage.options["files"])
