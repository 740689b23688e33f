"""The `opreg` command."""

import typer

from opreg.cli import pipelines, plugins

app = typer.Typer(
    help="Run sampling pipelines that give the same numbers on every device.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for _name, _command in (*pipelines.COMMANDS.items(), *plugins.COMMANDS.items()):
    app.command(_name)(_command)
