"""The process that changes a `recognize` job's parallelism. `submit` starts it, and it ends with the job."""

import sys
import time
from pathlib import Path
from typing import Any

from mediastorm.errors import MediastormError
from mediastorm.recognize.algorithm.control import Controller
from mediastorm.recognize.setups import load_setup
from mediastorm.recognize.submission import RecognizeJob
from mediastorm.runtime.detached import log_decision, run_alone, start_detached
from mediastorm.settings import Settings

_READINGS_A_PATIENCE = 4
_GIVE_UP_SECONDS = 20  # without an answer from Flink
_AFTER_FAILURE_PATIENCES = 30


def decisions_path(settings: Settings, name: str) -> Path:
    return settings.logs / f"recognize-{name}.jsonl"


def start_controller(settings: Settings, name: str) -> None:
    """It outlives this process. If the job has one already, the new one ends by itself."""
    start_detached(settings, decisions_path(settings, name), __name__, name)


def control(settings: Settings, name: str) -> None:
    job, watched, answered = RecognizeJob(settings, name), None, time.monotonic()
    document: object = None
    resting_until = 0.0
    while time.monotonic() - answered < _GIVE_UP_SECONDS:
        try:
            if not (id := job.find()):
                return
            if id != watched:
                setup = load_setup(settings, name)
                template, parallelism = setup.template, setup.parallelism
                if not template.latency:
                    return
                if setup.document != document:
                    controller, document = Controller(template.limits, template.patience), setup.document
                controller.restart()
                watched = id
                time.sleep(template.patience / 2)  # a job that has just started is busy catching up
            # A job takes as many slots as its widest stage has workers.
            slots = max(parallelism.values()) + job.flink.slots()[0]
            if time.monotonic() > resting_until and (
                decision := controller.see(job.read(id, template), parallelism, slots)
            ):
                _log(settings, name, vars(decision))
                if decision.parallelism != parallelism and not _rescale(settings, job, id, decision.parallelism):
                    resting_until = time.monotonic() + _AFTER_FAILURE_PATIENCES * template.patience
            answered = time.monotonic()
            time.sleep(min(max(template.patience / _READINGS_A_PATIENCE, 1), 3))
        except MediastormError as error:
            print(error, flush=True)
            time.sleep(2)


def _rescale(settings: Settings, job: RecognizeJob, id: str, parallelism: dict[str, int]) -> bool:
    try:
        job.rescale(id, parallelism)
    except MediastormError as error:
        kept = load_setup(settings, job.name).parallelism
        _log(settings, job.name, {"action": "keep", "reason": f"the change failed: {error}", "parallelism": kept})
        return False
    return True


def _log(settings: Settings, name: str, decision: dict[str, Any]) -> None:
    log_decision(decisions_path(settings, name), decision)


if __name__ == "__main__":
    _settings, _name = Settings.load(sys.argv[1]), sys.argv[2]
    run_alone(decisions_path(_settings, _name), lambda: control(_settings, _name))
