"""flink run -d -py jobs/recognize.py NAME --home DIR"""

from mediastorm.recognize.job import main

if __name__ == "__main__":
    main()
