"""flink run -d -py jobs/shed.py NAME --home DIR"""

from mediastorm.runtime.flink.environment import run_job
from mediastorm.shed.declaration import JOB

if __name__ == "__main__":
    run_job(JOB)
