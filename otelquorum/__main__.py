from otelquorum.cli import main

main(prog_name="otelquorum")
