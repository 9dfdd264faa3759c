"""Site-wide background tasks, and the periodic cleanup."""

from annotation import jobs
from annotation.models import Study
from annotation.services.assignment.claims import release_expired_claims
from annotation.services.imports.changesets import enqueue_abandoned_changesets
from annotation.services.imports.uploads import delete_expired_uploads
from evaluation.services.runs.stored_responses import delete_finished_responses
from pertinent.operations.backup import erasure


@jobs.register_task("erase_withdrawn_data", queue=jobs.BULK_QUEUE)
def erase_withdrawn_data(study: Study) -> None:
    erasure.erase_withdrawn_readers(study)


def clean_up_expired_rows() -> None:
    release_expired_claims()
    delete_expired_uploads()
    enqueue_abandoned_changesets()
    delete_finished_responses()
    erasure.run_postponed_vacuum()
