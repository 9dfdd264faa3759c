"""Reading a release's `StudyDescription`: from study.json, or from the dataset card of a release that predates it."""

import json
import re
from textwrap import dedent

import msgspec
import yaml

from annotation.domain import protocols
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.labels import HIGH, RULES
from annotation.domain.release_schema import (
    ANSWERS_TABLE,
    CARD_PATH,
    CASES_TABLE,
    SENTENCES_TABLE,
    STUDY_PATH,
    StudyDescription,
)
from annotation.parsers.release_reader import ReleaseReader

_CODE_BLOCK_PATTERN = r"((?:^ {4}.*\n|^\n)+)"


def read_study_description(release: ReleaseReader) -> StudyDescription:
    path = release.directory / STUDY_PATH
    if not path.is_file():
        return _parse_dataset_card(release)
    try:
        study = msgspec.json.decode(path.read_bytes(), type=StudyDescription)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInputError(f"The release's {STUDY_PATH} is damaged: {error}.") from None
    if study.protocol not in protocols.PROTOCOLS or study.rule not in RULES:
        raise InvalidInputError(f"The release's {STUDY_PATH} has an unknown `protocol` or `rule`. Upgrade Pertinent.")
    return study


def read_dataset_card(release: ReleaseReader) -> tuple[str, str]:
    """Return the card's front matter and its body."""
    card = release.directory / CARD_PATH
    if not card.is_file():
        raise InvalidInputError(f"The release has no {CARD_PATH}. Download all of it.")
    front_matter, _, body = card.read_text("utf-8-sig", "replace").removeprefix("---\n").partition("\n---\n")
    return front_matter, body


def _parse_dataset_card(release: ReleaseReader) -> StudyDescription:
    front_matter, body = read_dataset_card(release)
    try:
        header = yaml.safe_load(front_matter)
        protocol = next(name for name in protocols.PROTOCOLS if name in header["tags"])
    except yaml.YAMLError, KeyError, TypeError, StopIteration:
        raise InvalidInputError(f"The release's {CARD_PATH} has no protocol in its `tags`.") from None
    title = str(header.get("pretty_name", ""))
    answers = [row for _, row in release.iter_rows(ANSWERS_TABLE, ["question", "answer"])]
    rule, min_reads = _parse_consensus_settings(release, protocol, body)
    return StudyDescription(
        slug=_search_text(r"<!-- pertinent export (\S+)", body) or title,
        title=title,
        protocol=protocol,
        rule=rule,
        min_reads=min_reads,
        questions=_parse_questions(protocol, body, [row["question"] for row in answers]),
        guide=dedent(_search_text(rf"^The study's guide to the labels.*\n{_CODE_BLOCK_PATTERN}", body)).strip(),
        for_publishing="**This copy is for the study's team.**" not in body,
        hides_keys="**Answer keys are withheld" in body or not all(row["answer"] for row in answers),
        omitted_case_count=int(_search_text(r"patient identifiers: ([\d,]+)", body).replace(",", "") or 0),
        runs=_parse_runs(body),
    )


def _search_text(pattern: str, text: str) -> str:
    return match[1] if (match := re.search(pattern, text, re.MULTILINE)) else ""


def _unescape_markdown(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)


def _parse_consensus_settings(release: ReleaseReader, protocol: str, body: str) -> tuple[str, int]:
    """Return the rule and `min_reads`. Where the card's body was replaced, infer them from the stored consensus."""
    rule = _search_text(rf"^- Rule `({'|'.join(RULES)})`", body)
    min_reads = _search_text(r"^- Counted reads that make a consensus: (\d+)", body)
    if protocol != protocols.RELEVANCE:
        return RULES[0], int(_search_text(r"^Counted reads sought for each case: (\d+)", body) or 1)
    if rule and min_reads:
        return rule, int(min_reads)
    cases = [row for _, row in release.iter_rows(CASES_TABLE, ["reads", "has_consensus"]) if not row["variant"]]
    sentences = release.iter_rows(SENTENCES_TABLE, ["label", "relevant"])
    is_majority = all(bool(row["relevant"]) == (row["label"] == HIGH) for _, row in sentences)
    unreached_count = max((row["reads"] for row in cases), default=0) + 1
    read_counts = (row["reads"] for row in cases if row["has_consensus"])
    return "majority" if is_majority else "mean", min(read_counts, default=unreached_count)


def _parse_questions(protocol: str, body: str, answered_names: list[str]) -> dict[str, str]:
    table = _search_text(r"^\| question \| wording \|\n.*\n((?:\|.*\n)+)", body)
    if rows := re.findall(r"^\| (.*?) \| (.*) \|$", table, re.MULTILINE):
        return {_unescape_markdown(name): _unescape_markdown(text) for name, text in rows}
    defaults = {question["name"]: question["text"] for question in protocols.DEFAULT_QUESTIONS[protocol]}
    return {name: defaults.get(name, "") for name in answered_names} or defaults


def _parse_runs(body: str) -> dict[str, dict]:
    runs = re.findall(rf"^### (.*)\n\nResults: .*\n{_CODE_BLOCK_PATTERN}", body, re.MULTILINE)
    try:
        return {_unescape_markdown(name): json.loads(configuration) for name, configuration in runs}
    except ValueError, RecursionError:
        raise InvalidInputError(f"The release's {CARD_PATH} has a model run that is not valid JSON.") from None
