"""Turn untrusted tables, objects and messages into checked records and queries. A bad record is refused alone."""

from mediastorm.methods.parsing.encoding import encode_message
from mediastorm.methods.parsing.messages import lone_record_id, parse_lone_records, parse_message
from mediastorm.methods.parsing.objects import check_objects
from mediastorm.methods.parsing.queries import QueryBatch, QueryError, check_queries, parse_queries
from mediastorm.methods.parsing.tables import check_table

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
