from collections.abc import Iterator
from typing import Any

from mediastorm.progress import Report
from mediastorm.runtime.contract import Job
from mediastorm.settings import Settings


class RecognitionJob(Job):
    name = "recognize"
    inputs = ("frames",)
    controls = ("acks",)
    outputs = ("events", "outcomes", "refused", "acks")
    ordered = True
    written = ("processed",)
    skipped = "dropped"
    own_parallelism = "set each stage's `parallelism` in its template"

    def prepare(self, settings: Settings, name: str, parallelism: int | None, **options: Any) -> int:
        from mediastorm.recognize.api import setup_to_submit

        return max(setup_to_submit(settings, name).parallelism.values())

    def files(self, settings: Settings, name: str) -> Iterator[tuple[str, str]]:
        from mediastorm.recognize.setups import load_setup

        template = load_setup(settings, name).template
        for stage in template.stages.values():
            places = (target.rpartition(":")[0] for target in (stage.run, stage.split, stage.merge))
            yield from (("python", str(template.folder / place)) for place in places if place.endswith(".py"))
            if stage.run == "match_gestures":
                yield from (("gesture", str(template.folder / file)) for file in stage.options["files"])

    def submitted(self, settings: Settings, name: str, id: str, new: bool, report: Report) -> None:
        from mediastorm.recognize.controller import decisions_path, start_controller
        from mediastorm.recognize.setups import load_setup
        from mediastorm.recognize.submission import RecognizeJob

        setup = load_setup(settings, name)
        if new:
            RecognizeJob(settings, name, report).wake(id, setup)
        if setup.template.latency:
            start_controller(settings, name)
            report(f"Its controller writes its decisions to {decisions_path(settings, name)}")

    def joins_collection(self, settings: Settings, name: str) -> bool:
        from mediastorm.recognize.setups import saved_template, searches_own_name

        return searches_own_name(saved_template(settings, name), name)


JOB = RecognitionJob()
