"""Files that are imported a second time, or with a mapping that does not fit them."""

import pytest

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Read
from annotation.services.imports.cases import import_cases
from annotation.services.imports.reads import import_reads
from tests.annotation.services.imports.records import (
    REPARSED_RECORDS,
    add_case_of_first_version,
    build_case_record,
    build_reparsed_record,
    get_import_problems,
)


@pytest.mark.parametrize(("fields", "stored"), REPARSED_RECORDS)
def test_row_without_id_that_an_earlier_version_imported_is_not_duplicated(study, write_file, fields, stored):
    add_case_of_first_version(study, stored, "0" * 16)
    other_options = build_reparsed_record(fields) | {"options": ["Ice", "Heat"]}
    summary = import_cases(
        study, write_file([build_reparsed_record(fields), other_options], "jsonl"), skip_invalid=True
    )
    assert (summary.added, [problem.row for problem in summary.problems]) == (1, [1])
    assert "0" * 16 in min(summary.problems).cause


@pytest.mark.parametrize("option", ["X-ray **(correct answer)**", "X-ray _(this is the right answer)_", "X-ray *✓*"])
def test_emphasis_around_correct_marker_is_removed(import_records, option):
    [case] = import_records(build_case_record(options=["Rest", option]))
    assert case.options[1]["text"] == "X-ray"


def test_questions_grouped_by_exam_are_records(study, write_file):
    questions = [{"qid": 1, "qtext": "He coughs. Why?", "ra": 2, "answers": [{"atext": "Gout"}, {"atext": "Flu"}]}]
    exams = {name: {"year": 2020, "data": questions} for name in ("first", "second")}
    mapping = {"id": "group_id,qid", "question": "qtext", "options": "answers.atext", "answer": "ra"}
    import_cases(study, write_file({"version": "1.0", "exams": exams}, "json"), mapping=mapping)
    assert set(study.cases.values_list("external_id", "answer")) == {("first/1", "B"), ("second/1", "B")}


def test_nested_cell_is_refused_with_path_as_advice(study, write_file):
    path = write_file([build_case_record(text={"contexts": ["He coughs."]})], "jsonl")
    assert "--map text=COLUMN.KEY" in get_import_problems(import_cases, study, path)[1]


def test_duration_of_wide_row_is_not_given_to_each_read(study, write_file, import_records):
    import_records(build_case_record(id="c1"), build_case_record(id="c2"))
    path = write_file("reader,Duration (in seconds),c1_answer,c2_answer\nr1,600,A,B\n")
    import_reads(study, path, mapping={"answer": "{case_id}_answer"}, allow_unlabelled=True)
    assert list(Read.objects.values_list("answer_seconds", flat=True)) == [None, None]


def test_following_the_advice_imports_a_long_file(study, write_file, import_records):
    import_records(build_case_record(id="c1"))
    path = write_file("case_id,reader,answer,number,relevance\nc1,r1,B,1,high\nc1,r1,B,2,low\n")
    mapping = {}
    for field, column in (("labels", "relevance"), ("position", "number")):
        with pytest.raises(InvalidInputError, match=f"--map {field}=COLUMN"):
            import_reads(study, path, mapping=mapping)
        mapping[field] = column
    import_reads(study, path, mapping=mapping)
    assert Read.objects.get().labels == ["high", "low"]


def test_read_of_baseline_variant_is_refused_with_recode_as_advice(study, write_file, import_records):
    import_records(build_case_record(id="c1"))
    path = write_file("case_id,variant,reader,answer\nc1,baseline,r1,B\nc2,baseline,r1,B\n")
    problems = get_import_problems(import_reads, study, path)
    assert ["--recode variant:baseline=original" in problems[row] for row in (2, 3)] == [True, False]


def test_repeated_import_rejects_another_cohort_role(study, write_file, import_records):
    import_records(build_case_record(id="c1"))
    path = write_file("case_id,reader,answer,labels\nc1,r1,B,high|low\n")
    import_reads(study, path, cohort="students", cohort_role="compared")
    assert import_reads(study, path, cohort="students", cohort_role="compared").unchanged == 1
    with pytest.raises(InvalidInputError, match="is compared, not voting"):
        import_reads(study, path, cohort="students", cohort_role="voting")
