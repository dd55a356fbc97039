"""flink run -d -py jobs/extract.py NAME --home DIR"""

from mediastorm.extract.job import main

if __name__ == "__main__":
    main()
