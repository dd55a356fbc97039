"""flink run -d -py jobs/filter.py NAME --home DIR"""

from mediastorm.filter.job import main

if __name__ == "__main__":
    main()
