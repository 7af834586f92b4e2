from plugbridge.cli import main

main(prog_name="plugbridge")
