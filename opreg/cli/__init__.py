"""The `opreg` command."""

from typing import Any

import typer

from opreg.cli import pipelines, plugins

app = typer.Typer(
    help="Run sampling pipelines that give the same numbers on every device.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
_commands: dict[str, Any] = {**pipelines.COMMANDS, **plugins.COMMANDS}
for _name, _command in _commands.items():
    app.command(_name)(_command)
