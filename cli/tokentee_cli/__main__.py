from tokentee_cli.main import main

main()
