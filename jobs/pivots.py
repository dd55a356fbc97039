"""flink run -d -py jobs/pivots.py NAME --home DIR"""

from mediastorm.pivots.job import main

if __name__ == "__main__":
    main()
