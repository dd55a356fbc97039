"""A model of the sentence-transformers library."""

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.features.models import hub
from mediastorm.features.models.network import Network, import_extra

_METRICS = {"cosine": "cosine", "dot": "ip", "euclidean": "l2"}


def is_sentence_model(name: str, revision: str) -> bool:
    """The library would run any other text model too, with a pooling that it was not trained for."""
    library = import_extra("sentence_transformers", hub.EXTRA)
    with hub.loading(name):
        return library.util.is_sentence_transformer_model(name, revision=revision or None)


def load(name: str, revision: str) -> Network:
    library, (place, options) = import_extra("sentence_transformers", hub.EXTRA), hub.source(name, revision)
    with hub.quiet_transformers(), hub.loading(name):
        model = library.SentenceTransformer(place, **options).float()
    if not (metric := _METRICS.get(model.similarity_fn_name)):
        raise UsageError(f"the model {name} compares by {model.similarity_fn_name}; choose one of cosine or dot")

    def of_texts(texts: list[str], are_queries: bool) -> np.ndarray:
        return (model.encode_query if are_queries else model.encode_document)(texts, show_progress_bar=False)

    return Network(None, of_texts, hub.checksum(name, revision), metric)
