"""Runs the chosen subcommand, and turns its errors into messages and exit statuses."""

from collections.abc import Sequence

from rankpump._cli import output
from rankpump._cli.arguments import parse
from rankpump._cli.run import RunCommand, record_bad_usage
from rankpump._model.errors import Error, exit_status_for


def dispatch(argv: Sequence[str]) -> int:
    if list(argv) == ["relay"]:  # srun runs this on each node of `run --slurm`
        from rankpump._relay.relay import main

        return main()
    try:
        options = parse(argv)
        if options.action == "run":
            return RunCommand(options).run()
        # The others are deferred, so that `run` starts sooner.
        if options.action == "logs":
            from rankpump._cli.logs import logs

            return logs(options)
        if options.action == "report":
            from rankpump._cli.report import report

            return report(options)
        if options.action == "stacks":
            from rankpump._cli.stacks import stacks

            return stacks(options)
        from rankpump._cli.follow import follow

        return follow(options)
    except SystemExit as exit_request:
        if exit_request.code and argv[:1] == ["run"]:
            record_bad_usage(argv)
        raise
    except (OSError, Error, ValueError, NotImplementedError) as error:
        output.say(output.describe(error))
        return exit_status_for(error)
