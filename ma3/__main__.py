from ma3.cli import main

main(prog_name="ma3")
