"""How long verbs say what they are doing."""

from collections.abc import Callable

Progress = Callable[[str, float | None], None]  # what is going on, and the share of it that is done if that is known


def no_progress(stage: str, done: float | None) -> None:
    pass
