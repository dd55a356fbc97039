"""How long operations report their progress."""

from collections.abc import Callable

Progress = Callable[[str, float | None], None]  # what is going on, and the share of it that is done if that is known
Report = Callable[[str], None]  # for work that only says what is going on


def no_progress(stage: str, done: float | None) -> None:
    pass


def ignore(message: str) -> None:
    """The `Report` of a caller that shows no progress."""
