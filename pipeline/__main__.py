from hopstream.cli import main

main()
