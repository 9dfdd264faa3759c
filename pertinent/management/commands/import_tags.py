from typing import Any

from annotation.models import Study
from annotation.parsers.import_results import ImportSummary
from annotation.services.imports.tags import import_tags
from pertinent.management.import_command import ImportCommand


class Command(ImportCommand):
    help = "Import tags that say why cases are hard to judge. A file with an invalid row writes nothing."

    def run_import(self, study: Study, options: dict[str, Any], **import_options: Any) -> ImportSummary:
        return import_tags(study, **import_options)
