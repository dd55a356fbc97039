"""The user's own classifiers."""

from functools import cache, partial

import numpy as np

from mediastorm.errors import InputError
from mediastorm.features.user_models import Score, UserModel, load_user_model
from mediastorm.shed.algorithm.model import Model
from mediastorm.shed.algorithm.shedder import Classifier


def own_classifiers(model: Model) -> dict[int, Classifier]:
    """By the place of their task."""
    load = cache(partial(load_user_model, pixels=False))
    return {
        at: partial(probabilities, load(UserModel(**model.classifiers[task.name])), len(task.classes))
        for at, task in enumerate(model.tasks)
        if task.name in model.classifiers
    }


def probabilities(score: Score, classes: int, values: np.ndarray) -> np.ndarray:
    """(rows, sources) -> (rows, classes). Raises InputError."""
    try:
        found = np.asarray(score(values.copy()), np.float64)
    except Exception as error:  # The user's code may raise anything, and would raise it again at every replay.
        raise InputError(f"its classifier failed ({type(error).__name__}: {str(error)[:300]})") from None
    if classes == 2 and found.size == len(values):
        found = np.column_stack([1 - found.ravel(), found.ravel()])
    if found.shape != (len(values), classes):
        raise InputError(f"its classifier gave an array of shape {found.shape}; give a probability for each class")
    if not (found >= 0).all() or not np.allclose(found.sum(axis=1), 1, atol=1e-2):
        raise InputError("its classifier gave no probabilities; give numbers from 0 to 1 that add up to 1 in each row")
    return found
