"""Read records and queries from files in bounded memory, and export records to files."""
