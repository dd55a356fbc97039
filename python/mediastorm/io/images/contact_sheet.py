"""One HTML file that shows each query beside its hits. It loads nothing from outside and runs no script."""

import base64
import html
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mediastorm.errors import UsageError

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; font: 14px/1.4 system-ui, sans-serif }
body { margin: 1.5rem }
section { display: flex; gap: 1rem; align-items: start; padding: 1rem 0; border-top: 1px solid #8886 }
section > figure { flex: none; padding-right: 1rem; border-right: 3px solid #38f }
ol { display: flex; flex-wrap: wrap; gap: 1rem; margin: 0; padding: 0; list-style: none }
figure { width: 144px; margin: 0 }
.frame { display: grid; place-items: center; height: 144px; background: #8882 }
img { max-width: 144px; max-height: 144px }
figcaption { font-size: 12px; overflow-wrap: anywhere }
figcaption > * { display: block }
</style>
"""


@dataclass(frozen=True)
class Shown:
    """A query or a hit."""

    id: str
    thumbnail: bytes | None = None  # JPEG
    distance: float | None = None
    tags: Mapping[str, object] = field(default_factory=dict)
    label: str = ""  # in place of "Query" or its rank


def write_contact_sheet(
    path: Path, title: str, results: Iterable[tuple[Shown, Sequence[Shown]]], nothing: str = "No hits"
) -> None:
    """Write a row for each (query, hits)."""
    heading = f"<title>{html.escape(title)}</title>\n<h1>{html.escape(title)}</h1>\n"
    page = _HEAD + heading + "".join(_row(query, hits, nothing) for query, hits in results) + "</html>\n"
    try:
        path.write_text(page, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UsageError(f"the contact sheet {path} cannot be written: {error.strerror}") from None


def _row(query: Shown, hits: Sequence[Shown], nothing: str) -> str:
    items = "".join(f"<li>{_figure(hit, str(rank))}</li>\n" for rank, hit in enumerate(hits, 1))
    return f"<section>\n{_figure(query, 'Query')}\n" + (f"<ol>\n{items}</ol>" if hits else nothing) + "</section>\n"


def _figure(shown: Shown, label: str) -> str:
    picture, label = "no thumbnail", html.escape(shown.label or label)
    if shown.thumbnail:
        picture = f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(shown.thumbnail).decode()}">'
    if shown.distance is not None:
        label += f" &middot; distance {shown.distance:.4g}"
    tags = [f"{name}: {value if isinstance(value, str) else json.dumps(value)}" for name, value in shown.tags.items()]
    lines = "".join(f"<bdi>{html.escape(line)}</bdi>" for line in [shown.id, *tags])
    return f'<figure><div class="frame">{picture}</div><figcaption><b>{label}</b>{lines}</figcaption></figure>'
