"""flink run -d -py jobs/index.py NAME --home DIR"""

from mediastorm.index.job import main

if __name__ == "__main__":
    main()
