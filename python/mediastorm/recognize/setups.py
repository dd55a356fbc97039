"""The built-in template, and the file in which a home keeps a job's template and its present parallelism."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from mediastorm.errors import UsageError
from mediastorm.index.namespace import check_free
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
    if setup.document != saved_template(settings, check_name(name)):  # the controller saves only other workers
        check_free(settings, FILES.job, name, searches_own_name(setup.document, name))
    FILES.write(FILES.path(settings, name), orjson.dumps(FILES.header | content))


def load_setup(settings: Settings, name: str) -> Setup:
    path = FILES.path(settings, check_name(name))
    if not path.is_file():
        raise UsageError(f"the job {name} is not set up; run `mediastorm video setup {name} --gallery COLLECTION`")
    return FILES.decode(
        path.read_bytes(), str(path), lambda found: Setup(found["template"], Path(found["path"]), found["workers"])
    )


def saved_template(settings: Settings, name: str) -> dict:
    try:
        return orjson.loads(FILES.path(settings, name).read_bytes())["template"]
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return {}


def searches_own_name(template: dict, name: str) -> bool:
    """`submit recognize COLLECTION` makes such a template. Its job is one of that collection's, as `search` is."""
    return any(stage.get("options", {}).get("gallery") == name for stage in template.get("stages", {}).values())
