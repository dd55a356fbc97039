"""flink run -d -py jobs/recognize.py NAME --home DIR"""

from mediastorm.recognize.declaration import JOB
from mediastorm.runtime.flink.environment import run_job

if __name__ == "__main__":
    run_job(JOB)
