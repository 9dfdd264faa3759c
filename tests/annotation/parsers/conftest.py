from tests.annotation.services.imports.conftest import import_records, write_file  # noqa: F401
