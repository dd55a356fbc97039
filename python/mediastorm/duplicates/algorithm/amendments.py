"""Two copies that arrive together: the first may be verified before the second is indexed, and must hear of it."""

from dataclasses import dataclass
from typing import Any

import msgspec

from mediastorm.duplicates.algorithm.verdict import MOST_COPIES, Copy, Verdict

TOGETHER_MS = 5000  # by the broker's clock


@dataclass(frozen=True)
class News:
    """About one write of an id: its verdict, or copies that named it in theirs."""

    rank: list[int]  # the write's version and stamp
    verdict: Verdict | None = None
    copies: tuple[Copy, ...] = ()
    as_of: tuple[int, ...] = ()  # of two verdicts, the one that saw the later blocklist stands

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"verdict": self.verdict and self.verdict.to_json()}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "News":
        return msgspec.convert(values, cls)


def heard(known: News | None, news: News) -> tuple[News, Verdict | None]:
    """What is known of the id now, and the verdict to send, if any. The order of arrival does not matter."""
    if not news.rank:  # a refused image is no write, so nothing outranks it
        return news, news.verdict
    if known and news.rank < known.rank:
        return known, None
    if not known or news.rank > known.rank:
        return news, news.verdict
    copies = tuple({copy.id: copy for copy in (*known.copies, *news.copies)}.values())[: MOST_COPIES + 1]
    is_fresh = bool(news.verdict) and news.as_of >= known.as_of
    verdict = news.verdict if is_fresh else known.verdict
    for copy in copies:
        verdict = verdict and verdict.with_copy(copy)
    latest = News(news.rank, verdict, copies, max(news.as_of, known.as_of))
    return latest, verdict if is_fresh or verdict != known.verdict else None
