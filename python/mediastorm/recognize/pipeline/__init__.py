"""Video pipelines: stages that are plain functions, wired by a template."""
