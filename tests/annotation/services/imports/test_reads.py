import pytest

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Read, Reader
from annotation.services.imports.reads import import_reads
from annotation.services.studies.lifecycle import create_study
from tests.annotation.services.imports.records import get_import_problems
from tests.support.factories import add_case

LABELS = ["high", "low", "irrelevant"]


def build_read_record(**changes):
    fields = {"case_id": "c1", "reader": "ana", "answer": "B", "labels": LABELS, "seconds": 61.5}
    return {name: value for name, value in (fields | changes).items() if value is not None}


@pytest.fixture
def case(study):
    return add_case(study, "c1")


def test_correct_reads_count_beyond_target_and_form_consensus(study, case, write_file, run_command):
    records = [build_read_record(reader=name) for name in "abcd"] + [
        build_read_record(reader="e", answer="a", labels=["low"] * 3)
    ]
    run_command("import_reads", "pilot", write_file(records), "--cohort", "trainees")
    case.refresh_from_db()
    assert (case.consensus.reads, case.consensus.counts) == (4, [[4, 0, 0], [0, 4, 0], [0, 0, 4]])
    assert case.offers.values_list("state", "attempts").get() == ("done", 0)
    incorrect_read = Read.objects.get(correct=False)
    assert (incorrect_read.labels, incorrect_read.counted, incorrect_read.answer_seconds) == (["low"] * 3, False, 61.5)
    assert set(Reader.objects.values_list("origin", "user", "cohort__name")) == {("imported", None, "trainees")}


@pytest.mark.parametrize(
    ("labels", "expected", "ignored"),
    [
        (["High Relevance", "not applicable", "Not relevant"], ["high", None, "irrelevant"], 0),
        ("high; ; low_relevance", ["high", None, "low"], 0),
        ("high low irrelevant", LABELS, 0),
        ("['low', None]", ["low", None, None], 0),
        ([*LABELS, "high", "n/a"], LABELS, 1),
    ],
)
def test_labels_are_padded_or_truncated_to_sentence_count(study, case, write_file, labels, expected, ignored):
    summary = import_reads(
        study, write_file([build_read_record(labels=labels), build_read_record(reader="b")], "jsonl")
    )
    assert Read.objects.get(reader__external_id="ana").labels == expected
    assert list(map(list, summary.rows_by_warning.values())) == ([[1]] if ignored or None in expected else [])
    assert ("past the last sentence" in str(summary)) == bool(ignored)


def test_column_range_is_ordered_by_numbers_in_names(study, case, write_file):
    path = write_file([build_read_record(labels=None, q10="irrelevant", q8="high", q9="low")])
    with pytest.raises(InvalidInputError, match="seems to hold labels"):
        import_reads(study, path)
    import_reads(study, path, mapping={"labels": "q8:q10"})
    assert Read.objects.get().labels == LABELS


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"case_id": "c9"}, "no case 'c9'"),
        ({"variant": "short"}, "no variant 'short' of case 'c1'"),
        ({"reader": ""}, "reader is blank"),
        ({"answer": ""}, "answer is blank"),
        ({"answer": "E"}, "not an option"),
        ({"answer": 1}, "not an option"),
        ({"labels": [1, 2, 3]}, "label '1'"),
        ({"seconds": -3}, "below zero"),
        ({"seconds": "soon"}, "not a number"),
        ({"reader": "BEN", "answer": "A"}, "row 1 already has another read"),
    ],
)
def test_invalid_read_is_reported_and_nothing_is_written(study, case, write_file, changes, cause):
    assert (
        cause
        in get_import_problems(
            import_reads, study, write_file([build_read_record(reader="ben"), build_read_record(**changes)], "jsonl")
        )[2]
    )
    assert not Read.objects.exists() and not Reader.objects.exists()


def test_import_reads_is_idempotent_across_spellings(study, case, write_file):
    import_reads(study, write_file([build_read_record(reader="7")]))
    summary = import_reads(
        study, write_file([build_read_record(case_id="C1", reader="7.0", answer="(b)", seconds="1:01.5")])
    )
    assert (summary.added, summary.unchanged, Read.objects.count()) == (0, 1, 1)


def test_dry_run_creates_no_reader_cohort_or_job(study, case, write_file):
    assert import_reads(study, write_file([build_read_record()]), cohort="new", dry_run=True).added == 1
    assert not (study.readers.exists() or study.cohorts.exists() or study.jobs.exists())


def test_import_reads_rejects_reader_in_two_cohorts(study, case, write_file):
    add_case(study, "c2")
    import_reads(study, write_file([build_read_record()]), cohort="trainees")
    problems = get_import_problems(
        import_reads, study, write_file([build_read_record(case_id="c2")]), cohort="certified"
    )
    assert problems == {2: "reader 'ana' is already in the cohort 'trainees'"}


def test_incorrect_read_of_variant_is_counted(study, case, write_file):
    add_case(study, "c1", variant="relevant")
    import_reads(
        study, write_file([build_read_record(), build_read_record(variant="relevant", answer="A", labels=None)])
    )
    variant_read = Read.objects.get(case__variant="relevant")
    assert (variant_read.answer_only, variant_read.correct, variant_read.counted, variant_read.family) == (
        True,
        False,
        True,
        "c1",
    )


def test_triage_answers_are_parsed_as_yes_or_no(db, write_file):
    study = create_study(slug="triage", protocol="triage")
    add_case(study, "c1", options=[], answer="")
    valid_record = {"case_id": "c1", "reader": "ana", "manage": "1", "visit": "No", "resource": "TRUE"}
    summary = import_reads(
        study, write_file([valid_record, valid_record | {"reader": "ben", "visit": "maybe"}]), skip_invalid=True
    )
    assert dict(summary.problems) == {3: "visit is 'maybe', not yes or no"}
    stored = Read.objects.get()
    assert stored.answers == {"manage": "yes", "visit": "no", "resource": "yes"}
    assert (stored.correct, stored.counted, stored.labels) == (None, True, [])
