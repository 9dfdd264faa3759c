"""The card and the Croissant file, checked against the libraries that read them and the report's statistics."""

import json

import mlcroissant
import pandas as pd
import pytest
from huggingface_hub import DatasetCard

from annotation.database import iter_batches
from annotation.domain import release_schema
from annotation.domain.protocols import PROTOCOLS
from evaluation.datasets.summary import SENTENCE_LABELS_KEY, SummaryMetrics
from evaluation.services.releases import case_batches
from evaluation.services.releases.export_options import ExportOptions
from evaluation.services.reports import report_cache
from tests.evaluation.services.releases.studies import create_built_release, create_marked_study, set_source_permission
from tests.support.exports import load_table, read_table
from tests.support.factories import add_case, add_read

READERS_BY_FORMAT = {
    "parquet": pd.read_parquet,
    "csv": pd.read_csv,
    "jsonl": lambda path: pd.read_json(path, lines=True),
}
LABEL_TABLES = {"labels", "uncounted_labels"}


@pytest.mark.parametrize("file_format", release_schema.FORMATS)
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_release_tables_load_with_datasets_and_pandas(db, tmp_path, settings, protocol, file_format):
    settings.DATA_DIR = tmp_path
    release = create_built_release(create_marked_study(protocol), format=file_format)
    nonempty_tables = [table for table in release_schema.TABLES if release.rows[table.name]]
    assert set(release.rows) - {table.name for table in nonempty_tables} == (
        {"figures"} if protocol == "relevance" else {"figures", *LABEL_TABLES}
    )
    for table in release_schema.TABLES:
        frame = READERS_BY_FORMAT[file_format](release.directory / table.get_path(file_format))
        assert len(frame) == release.rows[table.name]
        if table in nonempty_tables:
            rows = load_table(release.directory, table.name)
            assert len(rows) == len(frame)
            assert list(rows[0]) == list(frame.columns) == [column.name for column in table.columns]


@pytest.mark.parametrize("file_format", release_schema.FORMATS)
def test_release_without_text_or_keys_loads_with_datasets(populated_study, tmp_path, settings, file_format):
    settings.DATA_DIR = tmp_path
    first, _ = load_table(create_built_release(populated_study, format=file_format).directory)
    assert (first["case_id"], first["text"], first["answer"], first["reads"]) == ("007", None, None, 3)


@pytest.mark.parametrize(("protocol", "file_format"), [*zip(PROTOCOLS, release_schema.FORMATS, strict=True)])
def test_croissant_metadata_validates_and_reads_every_table(db, protocol, file_format):
    release = create_built_release(create_marked_study(protocol), format=file_format, licence="cc-by-4.0")
    dataset = mlcroissant.Dataset(release.directory / "croissant.json")
    assert not dataset.metadata.ctx.issues.errors
    assert {file.content_url: file.sha256 for file in dataset.metadata.file_objects}.items() < release.checksums.items()
    records = {record_set.id: list(dataset.records(record_set.id)) for record_set in dataset.metadata.record_sets}
    assert {name: len(rows) for name, rows in records.items()} == {name: n for name, n in release.rows.items() if n}
    if file_format == "parquet":
        assert records["cases"][0]["cases/options"][1]["cases/options/letter"] == b"B"


@pytest.mark.parametrize("protocol", ["relevance", "triage"])
def test_summary_metrics_match_report(db, protocol):
    study = create_marked_study(protocol)
    report, metrics = report_cache.get_or_build_report(study).content, SummaryMetrics(is_relevance=study.is_relevance)
    for bundles in iter_batches(next(case_batches.iter_export_case_batches(study, ExportOptions())), 4):
        metrics.add_batch(bundles)

    def is_close(value, expected):
        return value == pytest.approx(expected, abs=1e-5)

    assert len(metrics.compute_agreements()) == len(report["agreement"])
    for name, actual in metrics.compute_agreements().items():
        expected = report["agreement"]["labels" if name == SENTENCE_LABELS_KEY else name]
        assert all(is_close(value, expected.get(key, value)) for key, value in vars(actual).items())
    (model,) = study.model_runs.values_list("name", flat=True)
    for question, statistics in report["answers"].items():
        expected = statistics["models"][model]["accuracy" if study.is_relevance else "rate"]
        assert is_close(metrics.answer_rates[model, question].value, expected)
    if study.is_relevance:
        assert is_close(metrics.relevant_share.value, report["consensus"]["relevant_share"])
        assert len(metrics.concordance) == 2
        for (_, method), actual in metrics.concordance.items():
            chance = metrics.chance_concordance[model, method]
            expected = report["alignment"]["models"][model][method]
            assert is_close(
                [actual.count, actual.value, chance.value], [*map(expected.get, ("cases", "concordance", "chance"))]
            )


def test_release_report_uses_same_snapshot_as_tables(populated_study):
    report_cache.get_or_build_report(populated_study)
    add_read(add_case(populated_study), ["low"] * 3)
    directory = create_built_release(populated_study, with_report=True).directory
    assert (
        json.loads((directory / "report.json").read_text())["reads"]["total"]
        == len(read_table(directory, "answers"))
        == 6
    )


def test_card_contains_required_sections_and_checksums(db):
    release = create_built_release(create_marked_study(), licence="cc-by-4.0", with_report=True)
    card = DatasetCard.load(release.directory / "README.md")
    assert card.data.license == "cc-by-4.0" and "LICENSE" not in release.checksums
    for fragment in (
        "release `v1`",
        "| open | 8 | CC BY 4.0 | included | Its authors |",
        "| exam | 3 | not stated | withheld |",
        "| other | 8 | 0 | 49 |",
        "Rule `majority`",
        "| sentence labels |",
        "| concordance | chance |",
        "| readers' concordance |",
        "| flip rate |",
        '"seed": 3',
        "## Limits",
        "load_dataset(",
        *(f"| `{column.name}` |" for table in release_schema.TABLES for column in table.columns),
        *(digest for path, digest in release.checksums.items() if path not in ("README.md", "SHA256SUMS")),
    ):
        assert fragment in card.text


def test_card_licence_is_other_when_source_licence_differs(populated_study):
    set_source_permission(populated_study, "null", licence="CC BY-NC 4.0")
    release = create_built_release(populated_study, licence="cc0-1.0")
    card = DatasetCard.load(release.directory / "README.md")
    assert card.data.license == "other" and card.data.license_link in release.checksums
    terms = (release.directory / card.data.license_link).read_text()
    assert "CC BY-NC 4.0" in terms and "CC0 1.0" in terms
    assert "are under [CC0 1.0]" in card.text
