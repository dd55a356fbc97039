"""flink run -d -py jobs/recognize.py NAME --home DIR"""

from mediastorm.dataflows.recognize import main

if __name__ == "__main__":
    main()
