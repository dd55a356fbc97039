"""Search by words: a text becomes a query vector through the collection's own model."""

from collections.abc import Iterable

import numpy as np

from mediastorm.errors import InputError, UsageError
from mediastorm.records.parsing.fields import check_text
from mediastorm.records.parsing.queries import Query, QueryBatch, TextQueries
from mediastorm.records.spec import Spec


def embed_queries(spec: Spec, text: object) -> np.ndarray:
    """Of one text or many."""
    from mediastorm.features.words import embed_texts  # it loads the image libraries

    texts = [text] if isinstance(text, str | bytes) or not isinstance(text, Iterable) else list(text)
    try:
        return embed_texts(spec, [*map(check_text, texts)], are_queries=True)
    except InputError as error:
        raise UsageError(f"a query is refused: {error}") from None


def with_vectors(spec: Spec, queries: list[Query]) -> list[Query]:
    return [
        QueryBatch(one.query_ids, embed_queries(spec, one.texts), one.options) if isinstance(one, TextQueries) else one
        for one in queries
    ]
