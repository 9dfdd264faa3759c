"""Figures and table rows in exports and releases: loading, withholding, publishing, joining and importing."""

import base64
import hashlib
import json
import random
import tracemalloc
from io import BytesIO

import mlcroissant
import pytest
from django.core.management import CommandError
from django.urls import reverse
from PIL import Image

from annotation.domain.release_schema import FORMATS
from annotation.models import Consensus
from annotation.parsers import images
from annotation.parsers.release_figures import iter_figure_rows
from annotation.parsers.release_reader import ReleaseReader
from annotation.services import figure_files
from annotation.services.moderation.figure_editing import remove_figure, update_figure
from annotation.services.studies.lifecycle import create_study, set_study_status
from evaluation.models import ModelResult
from evaluation.services.releases.export_options import ExportOptions
from evaluation.services.releases.output_directory import export_to_directory
from evaluation.services.releases.preview import build_release_preview
from evaluation.services.releases.validation import find_publishing_error
from evaluation.services.variants.pruned_variants import create_pruned_variants
from evaluation.services.variants.second_round import open_round
from tests.evaluation.services.releases.studies import create_built_release, set_source_permission
from tests.support.exports import load_table, read_export_text, read_table
from tests.support.factories import add_member, add_read
from tests.support.fake_hub import WRITE_TOKEN
from tests.support.figures import LAB_TABLE, add_case_with_figure, draw_image

every_format = pytest.mark.parametrize("file_format", FORMATS)
QUESTION_FIELDS = {"question": "What next?", "A": "Rest", "B": "Cefazolin", "answer": "B"}
# The JPEG file has a comment, so that re-encoding changes it.
IMAGE_FILES = {"open.png": draw_image("blue"), "exam.jpg": draw_image("red", image_format="JPEG", comment="scanner")}
SOURCE_RECORDS = [
    {"id": name, "source": name, "text": f"An ECG is shown. He is 40.\n{LAB_TABLE}", "figures": file_name}
    | {"figure_captions": f"=Caption of {name}"}
    | QUESTION_FIELDS
    for name, file_name in (("open", "open.png"), ("exam", "exam.jpg"))
]
KINDS = ["text", "figure", "text", *["table_row"] * 3]


@pytest.fixture
def source(write_file):
    path = write_file(SOURCE_RECORDS, "jsonl")
    for name, content in IMAGE_FILES.items():
        (path.parent / name).write_bytes(content)
    return path


@pytest.fixture
def closed_study(db, run_command, source):
    """Each case has the variants `relevant`, with its figure and one table row, `irrelevant` and `repeat`."""
    study = create_study(slug="pilot", table_units="row")
    run_command("import_cases", "pilot", source)
    run = study.model_runs.create(name="tiny", model="org/tiny")
    for case in study.cases.all():
        for _ in range(3):
            add_read(case, ["low", "high", "irrelevant", "low", "high", "low"])
        run.results.create(case=case, question="answer", status="ok", answer="B", context_scores=[0, 9, 1, 2, 3, 4])
    for kind in ("relevant", "irrelevant"):
        create_pruned_variants(study=study, kind=kind)
    open_round(study=study, variant="relevant", cohort=study.cohorts.get())
    set_source_permission(study, "open")
    return set_study_status(study=study, status="closed")


def read_figure_rows(directory):
    return list(iter_figure_rows(ReleaseReader.from_path(directory)))


def dump_units_and_results(study):
    key = ("case__external_id", "case__variant")
    return (
        {(case.external_id, case.variant): (case.text, case.units) for case in study.cases.all()},
        sorted(Consensus.objects.filter(case__study=study).values_list(*key, "counts", "relevant")),
        sorted(ModelResult.objects.filter(case__study=study).values_list(*key, "context_scores")),
    )


def import_into_new_study(run_command, location):
    study = create_study(slug="copy")
    for command in ("import_cases", "import_reads", "import_model_results"):
        run_command(command, "copy", location)
    return study


@every_format
def test_release_decodes_open_figures_and_withholds_restricted_ones(closed_study, file_format):
    # A rewrite of the restricted case that names the open source, and a case with an identifier in its caption.
    add_case_with_figure(closed_study, "exam", variant="rewrite", source="open", image=draw_image("green"))
    add_case_with_figure(closed_study, "held", source="open", image=draw_image("pink"), caption="MRN 4481920")
    add_case_with_figure(closed_study, "held", variant="rewrite", source="open", image=draw_image("gold"))
    release = create_built_release(closed_study, format=file_format)
    rows = {(row["case_id"], row["variant"]): row for row in load_table(release.directory, "figures")}
    assert {identity for identity, row in rows.items() if row["image"]} == {
        ("open", variant) for variant in ("", "relevant", "repeat")
    }
    assert rows["open", ""]["image"].tobytes() == Image.open(BytesIO(IMAGE_FILES["open.png"])).tobytes()
    assert (rows["open", ""]["position"], rows["open", "relevant"]["position"]) == (2, 1)
    assert {(row["image"], row["caption"]) for (case_id, _), row in rows.items() if case_id != "open"} == {(None, None)}
    exported_text = read_export_text(release.directory)
    assert "Caption of open" in exported_text
    assert "Caption of exam" not in exported_text and "4481920" not in exported_text
    for case in closed_study.cases.with_figures():
        content = figure_files.load_figure_content(next(unit.figure for unit in case.units if unit.figure))
        is_exported = repr(content) in exported_text or base64.b64encode(content).decode() in exported_text.replace(
            " ", ""
        )
        assert is_exported == (case.external_id == "open")
    dataset = mlcroissant.Dataset(release.directory / "croissant.json")
    first, *others = dataset.records("figures")
    assert not dataset.metadata.ctx.issues.errors and len(others) + 1 == len(rows)
    assert first["figures/image"].size == (64, 48) if file_format == "parquet" else first["figures/image"]
    preview = build_release_preview(closed_study, ExportOptions(for_publishing=True))
    assert (preview.included_figure_count, preview.withheld_figure_count, release.image_count) == (3, 4, 1)


def test_sentences_have_kinds_and_only_open_table_headers(closed_study):
    rows = [row for row in read_table(create_built_release(closed_study).directory, "sentences") if not row["variant"]]
    assert [row["kind"] for row in rows] == KINDS * 2
    assert [row["table_header"] for row in rows[4::6]] == ["Laboratory studies show:\nSerum", None]


def test_figure_does_not_unkey_hash_of_one_sentence_vignette(study):
    add_case_with_figure(study, sentences=["An ECG is shown."])
    assert hashlib.sha256(b"An ECG is shown.").hexdigest() not in read_export_text(
        create_built_release(study).directory
    )


@every_format
def test_joined_release_imports_to_equal_study(closed_study, run_command, source, tmp_path, file_format):
    release = create_built_release(closed_study, format=file_format)
    assert "3 of 3 withheld figures" in run_command("join_text", release.directory, source, tmp_path / "joined")
    copy = import_into_new_study(run_command, tmp_path / "joined")
    assert dump_units_and_results(copy) == dump_units_and_results(closed_study)
    assert [row["image"].tobytes() for row in load_table(tmp_path / "joined", "figures")] == [
        Image.open(BytesIO(row["image"])).tobytes() for row in read_figure_rows(tmp_path / "joined")
    ]


def test_team_export_imports_its_files_and_exports_equal_table(closed_study, run_command, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_IMAGE_BYTES", 10)
    export_to_directory(closed_study, tmp_path / "first", ExportOptions())
    for sha256 in figure_files.list_figure_hashes(closed_study.cases.all()):
        figure_files.get_figure_storage().delete(sha256)
    with pytest.raises(CommandError, match="storage lacks"):
        run_command("export", "pilot", tmp_path / "failed")
    copy = import_into_new_study(run_command, tmp_path / "first")
    assert dump_units_and_results(copy) == dump_units_and_results(closed_study)
    export_to_directory(copy, tmp_path / "second", ExportOptions())
    assert read_table(tmp_path / "second", "figures") == read_table(tmp_path / "first", "figures")
    assert "Imported 0" in run_command("import_cases", "copy", tmp_path / "first")


def test_join_resumes_with_renamed_files_and_another_encoder(closed_study, run_command, source, tmp_path, monkeypatch):
    release = create_built_release(closed_study)
    (tmp_path / "scans/nested").mkdir(parents=True)
    (source.parent / "exam.jpg").rename(tmp_path / "scans/nested/renamed.jpeg")
    (source.parent / "exam.jpg").write_bytes(b"<svg/>")
    assert "4 of 4 restricted cases and 0 of 3" in run_command("join_text", release.directory, source, tmp_path / "a")
    create_study(slug="partial")
    with pytest.raises(CommandError):
        run_command("import_cases", "partial", tmp_path / "a")
    assert "without its image" in run_command.errors.getvalue()
    save_image = images._save_image

    def save_other_bytes(image, output, **options):
        return save_image(image, output, **options) + output.write(b"\0")

    monkeypatch.setattr(images, "_save_image", save_other_bytes)
    run_command("join_text", tmp_path / "a", source, tmp_path / "b", "--figure-directory", tmp_path / "scans")
    rows = read_figure_rows(tmp_path / "b")
    assert [row["sha256"] for row in rows] == [hashlib.sha256(row["image"]).hexdigest() for row in rows]
    assert [row["caption"] for row in rows] == [f"=Caption of {row['case_id']}" for row in rows]


def test_join_restores_moved_figure_and_edited_split_but_not_typed_caption(db, run_command, source, tmp_path):
    study = create_study(slug="pilot", table_units="row")
    run_command("import_cases", "pilot", source)
    update_figure(case=(case := study.cases.get(external_id="exam")), number=1, caption="Typed", position=1)
    case.sentences[1:3] = ["An ECG", "is shown. He is 40."]
    case.save()
    run_command("join_text", create_built_release(study).directory, source, tmp_path / "joined")
    assert "lacks the caption" in run_command.errors.getvalue()
    rows = [row for row in read_table(tmp_path / "joined", "sentences") if row["case_id"] == "exam"]
    assert [row["text"] for row in rows] == ["[Figure 1]", *case.sentences[1:]]
    assert [row["table_header"] or "" for row in rows] == [unit.header for unit in case.units]


def test_published_figures_import_from_hub(closed_study, run_command, hub, monkeypatch):
    set_source_permission(closed_study, "exam")
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)
    run_command("publish", "pilot", "lab/pilot")
    assert "not screened" in run_command.errors.getvalue()
    copy = import_into_new_study(run_command, "hf://datasets/lab/pilot@v1")
    assert dump_units_and_results(copy) == dump_units_and_results(closed_study)


def test_admin_sees_published_images_and_removing_one_blocks_publishing(study, client):
    cases = [add_case_with_figure(study, source=name, image=draw_image(name)) for name in ("red", "blue")]
    set_source_permission(study, "red")
    release = create_built_release(study)
    client.force_login(add_member(study, "admin"))
    url = reverse("release_images", args=[study.slug, release.pk])
    assert url in client.get(reverse("release", args=[study.slug, release.pk])).text
    assert [case_id for case_id, *_ in client.get(url).context["page"]] == [cases[0].pk]
    remove_figure(case=cases[1], number=1)
    assert not find_publishing_error(release)
    remove_figure(case=cases[0], number=1)
    assert "holds a figure" in find_publishing_error(release)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image": "open.png"}, "not embedded"),
        ({"image": "data:image/png;base64,%"}, "damaged"),
        ({"image": "data:image/svg+xml;base64,PHN2Zy8+"}, "not a PNG"),
        ({"position": 1}, "lacks the figure"),
        ({"caption": "Another"}, "does not match"),
    ],
)
def test_import_rejects_edited_figure_row(study, run_command, tmp_path, changes, message):
    add_case_with_figure(study)
    export_to_directory(study, tmp_path / "out", ExportOptions(format="jsonl"))
    (row,) = read_table(tmp_path / "out", "figures")
    (tmp_path / "out/data/figures.jsonl").write_text(json.dumps(row | changes))
    copy = create_study(slug="copy")
    with pytest.raises(CommandError) as error:
        run_command("import_cases", "copy", tmp_path / "out")
    assert message in f"{error.value} {run_command.errors.getvalue()}" and not copy.cases.exists()


@every_format
def test_writing_and_reading_figures_does_not_hold_all_images(study, tmp_path, file_format):
    Image.frombytes("L", (400, 400), random.Random(0).randbytes(160_000)).save(noise := BytesIO(), "PNG")
    case = add_case_with_figure(study, image=noise.getvalue())
    export_to_directory(study, tmp_path, ExportOptions(format=file_format))
    read_figure_rows(tmp_path)
    for case.external_id in map(str, range(199)):
        case.pk = None
        case.save(force_insert=True)
    tracemalloc.start()
    try:
        export_to_directory(study, tmp_path, ExportOptions(format=file_format))
        byte_count = sum(len(row["image"]) for row in iter_figure_rows(ReleaseReader.from_path(tmp_path)))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert byte_count > 32 * 10**6 and peak_bytes < byte_count / 3
