from collections.abc import Callable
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
        from mediastorm.shed.decider import Decider
        from mediastorm.shed.model_file import FILES, read_model

        model = read_model(FILES.path(settings, name))
        if model.classifiers or model.features:  # load them now, and not in a job that fails over and over
            Decider(model, str.encode)
        return 1

    def files(self, settings: Settings, name: str) -> set[tuple[str, str]]:
        from mediastorm.features.user_models import UserModel
        from mediastorm.shed.model_file import FILES, read_model

        model = read_model(FILES.path(settings, name))
        return {
            file for own in (*model.classifiers.values(), *model.features.values()) for file in UserModel(**own).files()
        }

    def counter(self, settings: Settings, name: str) -> Callable[[bytes | None], int]:
        from mediastorm.shed.messages import documents

        def readings(document: object) -> int:
            return (
                len(values) if isinstance(document, dict) and isinstance(values := document.get("values"), dict) else 1
            )

        return lambda payload: sum(map(readings, documents(payload or b"")))

    def status(self, settings: Settings, name: str) -> dict[str, Any] | None:
        """The last `steps` message, with `plan`, the sources that it wants next."""
        from mediastorm.runtime.control_topics import latest

        found = latest(settings, self.name, name, "steps", "plan")
        return found["steps"] | {"plan": found.get("plan", {}).get("sources", [])} if "steps" in found else None


JOB = ShedJob()
