import datetime
import math

import numpy as np
import pytest

from mediastorm.errors import UsageError
from mediastorm.filter import stage_file
from mediastorm.recognize.pipeline import template
from mediastorm.settings import Settings
from mediastorm.shed.algorithm.model import ShedOptions
from mediastorm.shed.task_file import SourceSpec, TaskSpec
from mediastorm.toml_schema import check_keys, keys_of

SCHEMAS = [
    Settings,
    ShedOptions,
    SourceSpec,
    TaskSpec,
    stage_file.ChainOptions,
    stage_file.StageSpec,
    template._StageKeys,
]
SCALARS = [0, 2, -1, 10**400, 0.5, math.inf, math.nan, True, "", "a", datetime.date(2024, 1, 2)]
VALUES = [shaped for one in SCALARS for shaped in (one, [one], [one, one], [[one]], {"a": one}, [], {})]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_any_value_of_any_key_is_taken_or_explained(schema):
    for key in keys_of(schema):
        refusals = []
        for value in VALUES:
            try:
                check_keys("a.toml", {key: value}, schema)
            except UsageError as error:
                refusals.append(str(error))
        assert refusals
        assert all(text.startswith(f"a.toml: {key} is ") and "must be None" not in text for text in refusals)


def test_a_numpy_float_is_a_number():
    assert check_keys("run", {"budget": np.float64(0.5)}, ShedOptions) == {"budget": 0.5}
