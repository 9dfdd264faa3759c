"""The `pertinent` console script."""

import os
import sys
from importlib.metadata import version

lazy from django.core.management import execute_from_command_line
lazy from django.db import OperationalError

from pertinent import data_directory
lazy from annotation.domain.exceptions import InvalidInputError
lazy from pertinent.evaluate_command import run_evaluate_command
lazy from pertinent.operations.auto_migrate import require_initialized_database

COMMANDS = {
    "demo": "Try Pertinent on a ready-made study",
    "serve": "Serve real studies",
    "evaluate": "Run a model on a release, without a site",
    "create_study": "Create a study",
    "import_cases": "Import cases from a file",
    "import_reads": "Import reads collected elsewhere",
    "import_tags": "Import tags that say why cases are hard to judge",
    "import_model_results": "Import models' answers or sentence scores",
    "undo_import": "Remove what an import added",
    "delete_study": "Delete a draft study",
    "invite": "Create invitation links",
    "reset_password": "Create a password reset link",
    "run_model": "Attach a model and score the study",
    "make_variants": "Perturb the cases, or prune them by the consensus",
    "open_round": "Open variants to a cohort of physicians",
    "report": "Print the study's statistics",
    "export": "Write the study as a Hugging Face dataset",
    "doctor": "Check the database, broker, workers, backups, GPU and mail",
    "retry_jobs": "Queue failed background jobs again",
    "publish": "Publish a release on the Hugging Face Hub",
    "join_text": "Join a source's text back into a published release",
    "backup": "Write the whole site to one file",
    "restore": "Load a backup into an empty site",
}


def _format_cli_help() -> str:
    rows = "\n".join(f"  {name:<22}{summary}" for name, summary in COMMANDS.items())
    return f"Usage: pertinent COMMAND [options]\n\n{rows}\n\n`pertinent COMMAND --help` lists its options."


def _configure_demo_environment() -> None:
    """Isolate the demo from real studies by overriding the environment variables that locate a site."""
    os.environ["PERTINENT_DATA_DIR"] = str(data_directory.get_data_directory() / "demo")
    os.environ["PERTINENT_DEMO"] = "true"
    for name in ("DATABASE_URL", "REDIS_URL", "PERTINENT_URL", "PERTINENT_SECRET_KEY"):
        os.environ.pop(name, None)


def _configure_data_directory(command: str) -> None:
    if command == "demo":
        _configure_demo_environment()
    directory = data_directory.get_data_directory()
    if command == "migrate":
        data_directory.create_private_data_directory(directory)
    elif command in ("check", "makemigrations") and not (directory / data_directory.SQLITE_FILENAME).exists():
        # Django's checks open the database, but need no data and must not create a site.
        os.environ["DATABASE_URL"] = os.environ.get("DATABASE_URL") or "sqlite://:memory:"
    # The settings read the key too, and would report an unreadable directory with a traceback.
    data_directory.read_secret_key(directory)


def main() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if command in ("--help", "-h") or sys.argv[1:] == ["help"]:
        print(_format_cli_help())
        return
    if command == "--version":
        print(version("pertinent"))
        return
    if command == "evaluate" or sys.argv[1:] == ["help", "evaluate"]:
        run_evaluate_command(sys.argv[2:] if command == "evaluate" else ["--help"])
        return
    try:
        _configure_data_directory(command)
    except OSError as error:
        sys.exit(f"Cannot use the data directory (PERTINENT_DATA_DIR): {error}")
    os.environ["DJANGO_SETTINGS_MODULE"] = "pertinent.settings"
    try:
        execute_from_command_line(["pertinent", *sys.argv[1:]])
    except OperationalError:
        # Django's own commands, such as `shell`, do not check that a SQLite site exists.
        try:
            if not os.environ.get("DATABASE_URL"):
                require_initialized_database()
        except InvalidInputError as error:
            sys.exit(f"CommandError: {error}")
        raise
