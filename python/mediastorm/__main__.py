from mediastorm.cli.main import main

main()
