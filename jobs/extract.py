"""flink run -d -py jobs/extract.py NAME --home DIR"""

from mediastorm.extract.declaration import JOB
from mediastorm.runtime.flink.environment import run_job

if __name__ == "__main__":
    run_job(JOB)
