from adaptgen.cli.main import main

main()
