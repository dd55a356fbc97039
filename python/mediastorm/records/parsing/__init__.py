"""Turn untrusted tables, objects and messages into checked records and queries. A bad record is refused alone."""
