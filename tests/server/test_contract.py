"""Schemathesis sends what the OpenAPI document allows and what it does not, and checks each reply against it."""

import collections

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from support.server import photo

pytestmark = pytest.mark.slow

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def test_no_request_gets_a_server_error_or_a_reply_that_the_document_does_not_describe(api):
    vectors, photos = api.create(dim=3), api.create(features="mpeg7")
    api.post(f"{vectors}/records", json={"id": "0", "vector": [1, 2, 3], "site": "a"})
    api.upload(photos, "0", photo("coffee"))
    statuses = collections.defaultdict(set)

    def fuzz(operation):
        cases = st.one_of([operation.as_strategy(mode) for mode in GenerationMode])

        @settings(max_examples=15, phases=[Phase.generate])
        @given(cases, st.sampled_from([vectors, photos, None]))
        def send(case, name):
            # A made-up name reaches no further than the catalog.
            if name and "/collections/{name}" in case.path and case.method != "DELETE":
                case.path_parameters = {"name": name}
            statuses[operation.label].add(case.call_and_validate(checks=CHECKS).status_code)

        send()

    for operation in schemathesis.openapi.from_url(f"{api.url}/openapi.json").get_all_operations():
        fuzz(operation.ok())
    assert sum(min(seen) < 300 for seen in statuses.values()) > len(statuses) / 2, statuses
