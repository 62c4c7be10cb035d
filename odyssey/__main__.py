from odyssey.cli.main import main

main()
