from gfxsmith.cli.app import main

main()
