"""Write docs/reference/cli.md from the commands' argument parsers: `python scripts/generate_cli_reference.py`."""

import argparse
import os
import tempfile
from pathlib import Path

import django
from django.core.management import BaseCommand, get_commands, load_command_class

from pertinent import evaluate_command

APP_NAME = "pertinent"
OUTPUT_PATH = Path(__file__).parents[1] / "docs/reference/cli.md"
HEADER = """\
# Commands

Generated from `pertinent COMMAND --help` by `scripts/generate_cli_reference.py`. Django's generic options are omitted.
"""


def format_argument(parser: argparse.ArgumentParser, action: argparse.Action) -> str:
    """Return the invocation of `action` as `--help` prints it, such as `--map FIELD=COLUMN`."""
    return parser.formatter_class(prog=parser.prog)._format_action_invocation(action)


def format_command(name: str, parser: argparse.ArgumentParser, generic_destinations: set[str]) -> str:
    """Return the section for command `name`, without the options whose `dest` is in `generic_destinations`."""
    usage, items = [parser.prog], []
    for action in parser._actions:
        if action.dest in generic_destinations or action.help == argparse.SUPPRESS:
            continue
        argument = format_argument(parser, action)
        if not action.option_strings:
            argument = argument if action.choices else argument.upper()
            usage.append({"?": "[{}]", "*": "[{}...]", "+": "{}..."}.get(str(action.nargs), "{}").format(argument))
        elif action.required:
            usage.append(argument)
        if action.help:
            items.append(f"- `{argument}`: {action.help % vars(action)}\n")
        elif action.option_strings and not action.required:
            usage.append(f"[{argument}]")
    return f"## {name}\n\n`{' '.join(usage)}`\n\n{parser.description}\n\n{''.join(items)}".rstrip() + "\n"


def build_cli_reference() -> str:
    """Return the page's Markdown. Django must be set up."""
    generic_destinations = {action.dest for action in BaseCommand().create_parser(APP_NAME, "")._actions}
    names = (name for name, app_name in get_commands().items() if app_name == APP_NAME)
    parsers: dict[str, argparse.ArgumentParser] = {"evaluate": evaluate_command.build_parser()}
    parsers |= {name: load_command_class(APP_NAME, name).create_parser(APP_NAME, name) for name in names}
    return "\n".join([HEADER, *(format_command(name, parsers[name], generic_destinations) for name in sorted(parsers))])


def main() -> None:
    with tempfile.TemporaryDirectory() as data_directory:
        # Loading the settings must not depend on, or write to, a real site.
        os.environ.update(DJANGO_SETTINGS_MODULE="pertinent.settings", PERTINENT_DATA_DIR=data_directory)
        django.setup()
        OUTPUT_PATH.write_text(build_cli_reference(), encoding="utf-8")


if __name__ == "__main__":
    main()
