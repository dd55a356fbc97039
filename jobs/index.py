"""flink run -d -py jobs/index.py NAME --home DIR"""

from mediastorm.dataflows.index import main

if __name__ == "__main__":
    main()
