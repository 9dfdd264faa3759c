import contextlib
import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from annotation.domain.exceptions import InvalidInputError
from annotation.parsers import label_checks
from annotation.parsers.case_index import CaseIndex, IndexedCase
from annotation.parsers.mapping_arguments import parse_mapping_arguments
from annotation.parsers.read_parser import ReadRecordParser, build_read_schema
from annotation.parsers.record_mapping import read_mapped_file
from annotation.parsers.text_decoding import COMMON_ENCODINGS, decode_text_file

LABELS = ["high", "low", "irrelevant"]
SENTENCE_COUNTS = {"c1": 1, "c2": 3, "c3": 11}
CASES = CaseIndex(
    IndexedCase(pk, name, "", count, {"A": "Rest", "B": "Ice"}, "A", 0)
    for pk, (name, count) in enumerate(SENTENCE_COUNTS.items())
)
QUESTIONS = ["manage", "visit", "resource"]
READ_KEYS = st.lists(
    st.tuples(st.sampled_from(list(SENTENCE_COUNTS)), st.sampled_from(["r1", "r2", "r10"])), min_size=1, unique=True
)
limit_examples = settings(max_examples=25)


@st.composite
def draw_relevance_reads(draw):
    """Draw an answer and labels for each of some (case, reader) pairs."""
    return {
        (case, reader): (
            draw(st.sampled_from("AB")),
            [draw(st.sampled_from(LABELS)) for _ in range(SENTENCE_COUNTS[case])],
        )
        for case, reader in draw(READ_KEYS)
    }


def parse_rows(directory, rows, protocol="relevance", suffix="csv", **arguments):
    with (path := directory / f"reads.{suffix}").open("w", newline="") as file:
        if suffix == "json":
            json.dump(rows, file)
        else:
            writer = csv.DictWriter(file, sorted({name for row in rows for name in row}))
            writer.writeheader()
            writer.writerows(rows)
    schema = build_read_schema(protocol, QUESTIONS if protocol == "triage" else ["answer"])
    mapper, parse_record = read_mapped_file(
        path,
        schema,
        lambda mapper: ReadRecordParser(mapper, protocol, CASES, {}).parse_record,
        **parse_mapping_arguments(arguments),
    )
    return mapper.parse_records(parse_record), mapper


def parse_reads(*arguments, **options):
    parsed, _ = parse_rows(*arguments, **options)
    reads = {
        (draft.case.external_id, draft.reader): (draft.choice.value, draft.labels) if draft.choice else draft.answers
        for _, draft in parsed.valid
    }
    assert not parsed.problems and len(reads) == len(parsed.valid)
    return reads


@limit_examples
@given(draw_relevance_reads(), st.randoms())
def test_long_file_in_any_row_order_gives_same_reads(tmp_path, reads, random):
    rows = [
        {
            "case_id": case,
            "reader": reader,
            "answer": answer if position == 1 else "",
            "position": position,
            "label": label,
        }
        for (case, reader), (answer, labels) in reads.items()
        for position, label in enumerate(labels, 1)
    ]
    random.shuffle(rows)
    assert parse_reads(tmp_path, rows) == reads


@limit_examples
@given(draw_relevance_reads())
def test_wide_file_by_reader_or_by_case_gives_same_reads(tmp_path, reads):
    by_case, by_reader = {}, {}
    for (case, reader), (answer, labels) in reads.items():
        row = by_case.setdefault(case, {"case_id": case})
        prefix = f"Rater {reader[1:]}"
        row |= {f"{prefix} name": reader, f"{prefix} answer": answer}
        row |= {f"{prefix} s{position}": label for position, label in enumerate(labels, 1)}
        row = by_reader.setdefault(reader, {"reader": reader})
        row |= {f"{case}_answer": answer} | {f"{case}_{position}": label for position, label in enumerate(labels, 1)}
    patterns = ["reader=rater_{n}_name", "answer=rater_{n}_{question}", "labels=rater_{n}_s{position}"]
    assert parse_reads(tmp_path, by_case.values(), map=patterns) == reads
    patterns = ["answer={case_id}_answer", "labels={case_id}_{position}"]
    assert parse_reads(tmp_path, by_reader.values(), map=patterns) == reads


@limit_examples
@given(draw_relevance_reads(), st.permutations(["0", "1", "low"]), st.sampled_from([";", ", ", " "]))
def test_recode_inverts_any_coding_without_chaining(tmp_path, reads, codes, separator):
    code_by_label = dict(zip(LABELS, codes, strict=True))
    rows = [
        {
            "id": case,
            "reader": reader,
            "answer": "AB".index(answer),
            "labels": separator.join(map(code_by_label.get, labels)),
        }
        for (case, reader), (answer, labels) in reads.items()
    ]
    rules = ["answer:0=A", "answer:1.0=B", *(f"labels:{code}={label}" for label, code in code_by_label.items())]
    assert parse_reads(tmp_path, rows, recode=rules) == reads


@limit_examples
@given(draw_relevance_reads(), st.randoms())
def test_label_studio_export_gives_same_reads(tmp_path, reads, random):
    tasks = {}
    for (case, reader), (answer, labels) in reads.items():
        choices = {"pick": answer} | {f"s{position}": label for position, label in enumerate(labels, 1)}
        result = [{"from_name": name, "value": {"choices": [choice]}} for name, choice in choices.items()]
        random.shuffle(result)
        task = tasks.setdefault(case, {"id": len(tasks), "data": {"case": case}, "annotations": []})
        task["annotations"].append({"completed_by": reader, "result": result})
    paths = ["case_id=data.case", "reader=annotations.completed_by", "answer=annotations.result.pick.value.choices"]
    paths.append("labels=annotations.result.s{position}.value.choices")
    assert parse_reads(tmp_path, list(tasks.values()), suffix="json", map=paths) == reads


@limit_examples
@given(READ_KEYS, st.randoms())
def test_triage_layouts_give_same_reads(tmp_path, keys, random):
    reads = {key: {question: random.choice(["yes", "no"]) for question in QUESTIONS} for key in keys}
    long_rows, wide_rows = [], {}
    for (case, reader), answers in reads.items():
        for question, answer in answers.items():
            long_rows.append({"case_id": case, "reader": reader, "question": question.upper(), "answer": answer})
            wide_rows.setdefault(case, {"case_id": case})[f"{reader}_{question}"] = int(answer == "no")
    assert parse_reads(tmp_path, long_rows, "triage") == reads
    options = {"map": ["answer={reader}_{question}"], "recode": ["answer:0=1", "answer:1=0"]}
    assert parse_reads(tmp_path, wide_rows.values(), "triage", **options) == reads


@limit_examples
@given(st.lists(st.integers(0, 5), min_size=1, max_size=6))
def test_file_is_refused_if_over_half_of_labelled_reads_do_not_fit(tmp_path, counts):
    rows = [
        {"id": "c2", "reader": index, "answer": "A", "labels": ["low"] * count} for index, count in enumerate(counts)
    ]
    misfit_rows = [row_number for row_number, count in enumerate(counts, 1) if count not in (0, 3)]
    parsed, mapper = parse_rows(tmp_path, rows, suffix="json")
    if len(misfit_rows) > counts.count(3):
        with pytest.raises(InvalidInputError, match=f"row {misfit_rows[0]} has"):
            label_checks.check_label_counts(parsed, mapper)
    else:
        label_checks.check_label_counts(parsed, mapper)
        assert sorted(row for rows in parsed.warnings.values() for row in rows) == misfit_rows


SELECTOR_PARTS = ["{n}", "{position}", "{reader}", "{question}", "{x}", "q", "1", "2", "_", ".", ":", ",", "data", "("]


@given(
    st.sampled_from(["reader", "answer", "labels", "position", "case_id"]), st.lists(st.sampled_from(SELECTOR_PARTS))
)
def test_any_selector_gives_records_or_invalid_input_error(tmp_path, field, parts):
    rows = [{"id": "c1", "reader": "r", "answer": "A", "q1": "high", "q2": [1], "data": {"q1": [{"q": None}, 2]}}]
    with contextlib.suppress(InvalidInputError):
        parsed, _ = parse_rows(tmp_path, rows, suffix="json", map=[f"{field}={''.join(parts)}"])
        assert parsed.valid or parsed.problems


@pytest.mark.parametrize("changes", [{"position": 1, "label": "low"}, {"answer": "B"}, {"position": "two"}])
def test_conflicting_row_invalidates_whole_long_read(tmp_path, changes):
    row = {"case_id": "c2", "reader": "r1", "answer": "A", "position": 1, "label": "high"}
    parsed, _ = parse_rows(tmp_path, [row, row | {"reader": "r2"}, row | {"position": 2} | changes])
    assert ([row for row, _ in parsed.problems], [row for row, _ in parsed.valid]) == ([2], [3])


def test_position_column_of_read_with_all_labels_is_not_sentence_number(tmp_path):
    row = {"case_id": "c2", "reader": "r1", "answer": "A", "position": 2, "labels": "high;low;low"}
    assert parse_reads(tmp_path, [row]) == {("c2", "r1"): ("A", ["high", "low", "low"])}


def test_range_distinguishes_matrix_columns_from_other_questions(tmp_path):
    row = {"case_id": "c3", "reader": "r1", "Q11": "A"} | {f"Q1_{number}": "low" for number in range(1, 12)}
    assert parse_reads(tmp_path, [row], map=["answer=Q11", "labels=Q1_1:Q1_11"]) == {("c3", "r1"): ("A", ["low"] * 11)}


def decode_content(directory, content, encoding):
    (path := directory / "a.csv").write_bytes(content)
    with decode_text_file(path, encoding) as text:
        return text.rewind().read()


@given(encoding=st.sampled_from(list(COMMON_ENCODINGS)), text=st.text(st.characters(min_codepoint=32), max_size=20))
def test_named_encoding_round_trips(tmp_path, encoding, text):
    content = f"id,{text}".encode(encoding, "ignore")
    assert decode_content(tmp_path, content, encoding) == content.decode(encoding)


@pytest.mark.parametrize(
    ("content", "encoding", "cause"),
    [
        ("a\r\n≤\r\n".encode() + b"\xb2", None, "line 3 .*--encoding"),
        ("a\n≤".encode("utf-16-le"), None, "line 1 .*--encoding"),
        ("a\n".encode("utf-8-sig") + b"\xb2", "mac-roman", "line 2 (?!.*--encoding)"),
        (b"a", "zlib", "no encoding"),
    ],
)
def test_undecodable_file_is_refused_with_line_number(tmp_path, content, encoding, cause):
    with pytest.raises(InvalidInputError, match=cause):
        decode_content(tmp_path, content, encoding)
