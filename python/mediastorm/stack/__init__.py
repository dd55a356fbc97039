"""Kafka, HBase and Flink on this machine, without Docker or root."""
