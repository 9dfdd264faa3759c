from tests.annotation.services.imports.conftest import run_command, write_file  # noqa: F401
