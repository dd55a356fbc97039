"""flink run -d -py jobs/search.py NAME --home DIR"""

from mediastorm.runtime.flink.environment import run_job
from mediastorm.search.declaration import JOB

if __name__ == "__main__":
    run_job(JOB)
