"""flink run -d -py jobs/search.py NAME --home DIR"""

from mediastorm.dataflows.search import main

if __name__ == "__main__":
    main()
