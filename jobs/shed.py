"""flink run -d -py jobs/shed.py NAME --home DIR"""

from mediastorm.dataflows.shed import main

if __name__ == "__main__":
    main()
