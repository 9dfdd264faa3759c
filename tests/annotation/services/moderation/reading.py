"""Helpers that submit reads through the services, and query the derived state."""

from annotation import jobs
from annotation.models import Consensus, Read
from annotation.services.assignment import claims
from annotation.services.reads import transitions
from tests.evaluation.services.reports.studies import parse_label_letters
from tests.support.factories import add_reader


def submit_label_letters(read, letters):
    labels = dict(zip(read.asked_positions, parse_label_letters(letters), strict=True))
    read = transitions.save_labels(reader=read.reader, token=read.token, labels=labels, submit=True)
    jobs.drain_queue(read.reader.study)
    return read


def read_next_case(study, answer="B", letters="hli", reader=None):
    """Answer the next case as `reader` (default: a new one), and label it unless `letters` is empty."""
    reader = reader or add_reader(study)
    read = transitions.submit_answer(
        reader=reader, token=claims.get_or_claim_read(reader).token, answers={"answer": answer}
    )
    if read.state == "labelling" and letters:
        return submit_label_letters(read, letters)
    jobs.drain_queue(study)
    return read


def get_consensus_relevance(case):
    jobs.drain_queue(case.study)
    return Consensus.objects.filter(case=case).values_list("relevant", flat=True).first()


def dump_reading_state(study):
    jobs.drain_queue(study)
    managers = (Read.objects, study.offers, Consensus.objects)
    return [list(manager.order_by("pk").values()) for manager in managers]
