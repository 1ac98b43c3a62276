from egressguard.cli import main

main(prog_name="egressguard")
