"""What a release for publishing withholds."""

import json
from collections import Counter

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from annotation.domain import release_schema
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.protocols import PROTOCOLS
from annotation.models import Reader
from annotation.services.imports.cases import import_cases
from annotation.services.studies.lifecycle import create_study, get_or_create_cohort
from evaluation.datasets.anonymization import merge_small_reader_groups
from evaluation.datasets.text_hashes import hash_normalized_text
from tests.evaluation.services.releases.studies import (
    INTERNAL_MARKER,
    OPEN_MARKER,
    PRIVATE_MARKER,
    RESTRICTED_MARKER,
    create_built_release,
    create_marked_study,
    set_source_permission,
)
from tests.support.exports import read_export_text, read_table
from tests.support.factories import add_case, add_read, add_reader


@pytest.mark.parametrize(("protocol", "file_format"), [*zip(PROTOCOLS, release_schema.FORMATS, strict=True)])
def test_release_for_publishing_contains_no_private_marker(db, protocol, file_format):
    study = create_marked_study(protocol)
    public = read_export_text(create_built_release(study, format=file_format, with_report=True).directory)
    team = read_export_text(
        create_built_release(study, format=file_format, with_report=True, for_publishing=False).directory
    )

    private_markers = (PRIVATE_MARKER, "@example.org", str(timezone.now().date()))
    team_markers = (RESTRICTED_MARKER, INTERNAL_MARKER, "123.456")
    assert [word for word in private_markers + team_markers if word in public] == []
    assert [word for word in private_markers + team_markers if word in team] == list(team_markers)
    assert OPEN_MARKER in public


def test_restricted_case_keeps_id_positions_hashes_and_labels(db):
    study = create_marked_study()
    public, team = create_built_release(study).directory, create_built_release(study, for_publishing=False).directory
    case = next(row for row in read_table(public, "cases") if row["case_id"] == "r1")
    assert (case["restricted"], case["text"], case["answer"]) == (True, None, "B")
    assert case["text_hash"] == hash_normalized_text(study.cases.get(external_id="r1").text)
    assert case["options"] == [{"letter": letter, "text": None} for letter in "ABCD"]

    def read_sentences(directory):
        return [row | {"text_hash": ""} for row in read_table(directory, "sentences") if row["case_id"] == "r1"]

    assert read_sentences(public) == [row | {"text": None} for row in read_sentences(team)]
    assert {row["seconds"] for row in read_table(public, "answers")} == {120}


def test_source_text_is_withheld_by_default(populated_study):
    assert {row["text"] for row in read_table(create_built_release(populated_study).directory, "sentences")} == {None}
    set_source_permission(populated_study, "")
    assert [row["restricted"] for row in read_table(create_built_release(populated_study).directory, "cases")] == [
        True,
        False,
    ]


def test_variant_of_retired_restricted_original_is_restricted(study):
    add_case(study, "c", source="exam", retired=True)
    add_case(study, "c", variant="colorful", source="open")
    set_source_permission(study, "open")
    assert [row["text"] for row in read_table(create_built_release(study).directory, "cases")] == [None]


def remap_answer_keys(study, letters):
    """Map the letters of the answer keys and readers' answers through `letters`."""
    for case in study.cases.all():
        study.cases.filter(pk=case.pk).update(answer=letters[case.answer])
        for read in case.reads.all():
            case.reads.filter(pk=read.pk).update(answers={"answer": letters[read.answers["answer"]]})
        for result in case.model_results.all():
            # Invert the correctness of the model's answers.
            answer = "A" if result.answer == "B" else "D"
            case.model_results.filter(pk=result.pk).update(answer=answer, reply=answer)


@pytest.mark.parametrize("status", ["open", "paused", "draft", "closed"])
def test_release_is_independent_of_keys_until_study_is_closed(db, status):
    study = create_marked_study(status=status)
    before = create_built_release(study, name="v1", with_report=status == "open")
    checksums = before.checksums
    before.delete()
    remap_answer_keys(study, {"B": "D", "A": "C"})
    after = create_built_release(study, name="v1", with_report=status == "open")
    assert (after.checksums == checksums) == (status != "closed")
    assert {row["correct"] for row in read_table(after.directory, "answers")} == (
        {True, False} if status == "closed" else {None}
    )


def test_open_study_report_has_agreement_but_no_accuracy(db):
    text = (
        create_built_release(create_marked_study(status="open"), with_report=True).directory / "report.json"
    ).read_text()
    assert json.loads(text)["agreement"]["labels"]["alpha_ordinal"] is not None
    assert "accuracy" not in text and "correct" not in text and "trainees" not in text


def test_open_triage_study_exports_answers(db):
    directory = create_built_release(create_marked_study("triage", status="open")).directory
    assert {row["answer"] for row in read_table(directory, "answers")} == {"yes", "no"}
    shares = {row["answer"]: row["share_yes"] for row in read_table(directory, "majorities")}
    assert shares["no"] < shares[None] == 0.5 < shares["yes"]


def count_published_cohorts(study, sizes, **options):
    case = add_case(study)
    for name, size in sizes.items():
        for _ in range(size):
            add_read(case, ["low"] * 3, reader=add_reader(study, name))
    return Counter(row["cohort"] for row in read_table(create_built_release(study, **options).directory, "answers"))


def test_small_cohort_is_merged_with_next_smallest(study):
    assert count_published_cohorts(study, {"a": 6, "b": 5, "c": 1}) == {"a": 6, "other": 6}


def test_small_cohort_selected_alone_is_not_named(study):
    assert count_published_cohorts(study, {"a": 5, INTERNAL_MARKER: 2}, cohorts=[INTERNAL_MARKER]) == {"other": 2}
    assert INTERNAL_MARKER not in read_export_text(study.releases.get().directory)


@pytest.mark.parametrize(("size", "published"), [(4, {"a": 5}), (5, {"a": 5, "seniors": 5})])
def test_compared_cohort_below_min_group_size_is_excluded(study, size, published):
    study.cohorts.create(name="seniors", role="compared", read_target=5)
    assert count_published_cohorts(study, {"a": 5, "seniors": size}) == published
    assert study.releases.get().rows["uncounted_labels"] == 3 * published.get("seniors", 0)


def test_simulated_readers_do_not_count_towards_group_size(study):
    case, cohort = add_case(study), get_or_create_cohort(study, "mixed")
    for _ in range(5):
        add_read(case, reader=Reader.objects.create(study=study, cohort=cohort, origin="simulated"))
    assert count_published_cohorts(study, {"mixed": 1}) == {"other": 6}


def test_cohort_with_reader_name_is_numbered(study):
    study.readers.create(cohort=get_or_create_cohort(study, None), origin="imported", external_id="Zz.Private")
    assert count_published_cohorts(study, {"Residents of zz private": 5}) == {"cohort 1": 5}


@given(st.dictionaries(st.sampled_from(["a", "b", "c", "d", "other"]), st.sets(st.integers(0, 14), min_size=1)))
def test_merge_small_groups_leaves_no_small_group_unless_only_one(groups):
    merged = {}
    for name, published_name in merge_small_reader_groups(groups).items():
        merged.setdefault(published_name, set()).update(groups[name])
    assert set(merged) <= {"other"} or min(map(len, merged.values())) >= 5


def test_profile_counts_merge_rare_values(study):
    case = add_case(study)
    for specialty in ["Cardiology"] * 5 + ["cardiology "] + ["Surgery"] * 4 + [PRIVATE_MARKER]:
        Reader.objects.filter(pk=add_read(case).reader_id).update(specialty=specialty)
    card = (create_built_release(study).directory / "README.md").read_text()
    assert "| specialty | cardiology | 6 |\n| specialty | other | 5 |" in card


@pytest.mark.parametrize(
    ("extra_fields", "source", "marked"),
    [({}, "", True), ({"canary": "healthbench:0000"}, "HealthBench", True), ({"source": "ours"}, "ours", False)],
)
def test_healthbench_import_is_marked_not_for_redistribution(db, tmp_path, extra_fields, source, marked):
    study, path = create_study(slug="grades", protocol="rubric"), tmp_path / "meta.jsonl"
    study.sources.create(name=source, licence="MIT", may_be_republished=True)
    record = {"completion_id": "c", "category": "k", "prompt": [{"role": "user", "content": RESTRICTED_MARKER}]}
    grades = {"binary_labels": [True], "anonymized_physician_ids": ["p"]}
    path.write_text(json.dumps(record | grades | {"completion": "So.", "rubric": "Is kind."} | extra_fields))
    import_cases(study, path)
    assert (RESTRICTED_MARKER not in read_export_text(create_built_release(study).directory)) == marked
    if marked:
        with pytest.raises(InvalidInputError, match="not for redistribution"):
            set_source_permission(study, source)
