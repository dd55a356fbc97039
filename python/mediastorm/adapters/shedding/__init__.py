"""The files and messages of `shed`: task files, tables, models, readings and decisions."""
