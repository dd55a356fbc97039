"""What a record, a tag, a stamp and a filter are, and the parsing of messages. It does no I/O."""
