from raild.cli import main

main()
