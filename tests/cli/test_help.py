"""Checks that every command, argument and flag has a help text, from which the command reference is generated."""

import pytest
import typer

from nsgate.cli import app


def commands(group):
    for command in group.commands.values():
        yield command
        if hasattr(command, "commands"):
            yield from commands(command)


@pytest.mark.parametrize("command", list(commands(typer.main.get_command(app))), ids=lambda command: command.name)
def test_a_command_and_all_its_arguments_and_flags_have_help(command):
    assert command.help
    assert [parameter.name for parameter in command.params if not parameter.help] == []
