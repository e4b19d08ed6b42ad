from nsgate.cli import main

main()
