"""Video pipelines: stages that are plain functions, wired by a template. docs/jobs/recognize.md is the guide."""

from mediastorm.pipeline.stage import Frame, Worker

__all__ = ["Frame", "Worker"]
