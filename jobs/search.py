"""flink run -d -py jobs/search.py NAME --home DIR"""

from mediastorm.search.job import main

if __name__ == "__main__":
    main()
