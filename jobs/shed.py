"""flink run -d -py jobs/shed.py NAME --home DIR"""

from mediastorm.shed.job import main

if __name__ == "__main__":
    main()
