"""Stated limits. Input past one is refused at once."""

import re

NAME = re.compile(r"[a-z0-9_-]{1,64}")  # of a collection, an alias or a model
MAX_DIMENSIONS = 4096
MAX_ID_BYTES = 512
MAX_VECTORS_PER_RECORD = 65_536
MAX_RECORD_BYTES = 8 * 2**20
MAX_MESSAGE_BYTES = 48 * 2**20
MAX_MESSAGE_RECORDS = 1_000_000
MAX_TAGS = 64
MAX_TAG_NAME_BYTES = 128
MAX_TAG_NESTING = 8
MAX_TAGS_BYTES = 16 * 2**10
DEFAULT_K = 10
MAX_K = 1000
MAX_RADIUS_HITS = 100_000  # for one query to the server or the search job
MAX_PARALLELISM = 720
MAX_PARTITIONS = 2**16  # of an input topic
MAX_FILTER_CHARACTERS = 16_384
MAX_FILTER_NESTING = 32
MAX_IMAGE_PIXELS = 200_000_000
MAX_IMAGE_SIDE = 1_000_000
MAX_IMAGE_FILE_BYTES = 2**30
MAX_SHED_SOURCES = 20_000
MAX_SHED_SOURCES_PER_TASK = 32
MAX_SHED_CLASSES = 32
MAX_SHED_BINS = 64
MAX_TEXT_FILE_BYTES = 256 * 2**20  # of one that is held in memory: labels, readings or TOML
MAX_LINE_CHARACTERS = 64 * 2**20  # holds the largest record as text
MAX_BLANK_LINES = 2_000_000  # beyond ten for each other line; a spreadsheet may end with a million
MAX_COPY_BYTES = 2**40  # in the temporary folder; 100 million vectors of 2,048 floats take less
MAX_UNPACK_RATIO = 500  # of such a copy to its packed bytes; nothing but zeros gives 1,000
MAX_CHAIN_STAGES = 8
MAX_CHAIN_REPLICAS = 8
MAX_CHAIN_STREAMS = 16
