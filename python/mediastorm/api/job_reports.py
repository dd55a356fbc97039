from mediastorm.api.monitoring import job_report

__all__ = ["job_report"]
