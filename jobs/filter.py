"""flink run -d -py jobs/filter.py NAME --home DIR"""

from mediastorm.dataflows.filter import main

if __name__ == "__main__":
    main()
