"""Turn untrusted tables, objects and messages into checked records and queries. A bad record is refused alone."""

from mediastorm.records.parsing.encoding import encode_message
from mediastorm.records.parsing.messages import lone_record_id, parse_lone_records, parse_message
from mediastorm.records.parsing.objects import check_objects
from mediastorm.records.parsing.queries import QueryBatch, QueryError, check_queries, parse_queries
from mediastorm.records.parsing.tables import check_table

__all__ = [
    "QueryBatch",
    "QueryError",
    "check_objects",
    "check_queries",
    "check_table",
    "encode_message",
    "lone_record_id",
    "parse_lone_records",
    "parse_message",
    "parse_queries",
]
