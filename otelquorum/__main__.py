"""The entry point of the `otelquorum` command."""

import sys

from otelquorum.hook.agents import AGENTS


def main() -> None:
    match sys.argv[1:]:
        # A coding agent waits for the hook at every tool call, so it skips loading click.
        case ["hook", agent, *options] if agent in AGENTS and not {"-h", "--help"} & {*options}:
            from otelquorum.hook.main import main as handle_event

            handle_event(agent, options)
        case _:
            from otelquorum import cli

            cli.main(prog_name="otelquorum")


if __name__ == "__main__":
    main()
