from typing import Any

from mediastorm.runtime.contract import Job
from mediastorm.settings import Settings


class ShedJob(Job):
    name = "shed"
    inputs = ("readings",)
    controls = ("control",)
    outputs = ("decisions", "plan", "steps", "refused")
    telling_topic = "readings"
    written = ("accepted",)
    own_parallelism = "it decides for all sources in one subtask"
    reports = True

    def prepare(self, settings: Settings, name: str, parallelism: int | None, **options: Any) -> int:
        from mediastorm.shed.model_file import FILES, read_model

        read_model(FILES.path(settings, name))
        return 1

    def status(self, settings: Settings, name: str) -> dict[str, Any] | None:
        """The last `steps` message, with `plan`, the sources that it wants next."""
        from mediastorm.runtime.control_topics import latest

        found = latest(settings, self.name, name, "steps", "plan")
        return found["steps"] | {"plan": found.get("plan", {}).get("sources", [])} if "steps" in found else None


JOB = ShedJob()
