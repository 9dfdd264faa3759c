import json
import zipfile
from contextlib import suppress
from io import BytesIO

import pyarrow
import pyarrow.parquet
import pytest
from django.core.files.base import ContentFile
from django.core.management import call_command

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Read, Role, Study
from annotation.parsers import figure_sources
from annotation.parsers.import_results import ImportValidationError
from annotation.services.assignment import claims
from annotation.services.imports import case_figures, uploads
from annotation.services.imports.cases import import_cases
from annotation.services.imports.reads import import_reads
from annotation.services.moderation import figure_editing
from annotation.services.moderation.missing_figures import find_cases_lacking_figures
from annotation.services.studies.lifecycle import create_study
from evaluation.models import ModelResult
from evaluation.services.removal.import_undo import find_import, undo_import
from evaluation.services.removal.study_deletion import delete_draft_study
from evaluation.services.runs.result_import import import_model_results
from pertinent.operations.backup import figure_copy
from tests.support.api_client import STUDY_API_PATH, ApiClient
from tests.support.crashes import defer_changes
from tests.support.factories import add_member, add_reader
from tests.support.figures import LAB_TABLE, build_zip, draw_image

SENTENCES = ["He fainted.", "An ECG is shown.", "He smokes."]
SENTENCES_WITH_FIGURE = [*SENTENCES[:2], "[Figure 1]", SENTENCES[2]]


def build_record(**fields):
    return {
        "id": "c1",
        "text": " ".join(SENTENCES),
        "question": "What next?",
        "A": "Pace",
        "B": "Wait",
        "answer": "A",
    } | fields


@pytest.fixture(autouse=True)
def figure_storage(settings, tmp_path):
    storage = settings.STORAGES["figures"]
    options = storage["OPTIONS"] | {"location": tmp_path / "stored"}
    settings.STORAGES = settings.STORAGES | {"figures": storage | {"OPTIONS": options}}
    return options["location"]


@pytest.fixture
def write_records(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/ecg.png").write_bytes(draw_image())

    def write(*records):
        (path := tmp_path / "data/rows.jsonl").write_text("\n".join(map(json.dumps, records)))
        return path

    return write


def test_import_inserts_figure_and_is_idempotent(study, write_records, figure_storage):
    path = write_records(build_record(figures="ecg.png"))
    assert import_cases(study, path, dry_run=True).counts["figures"] == 1
    assert not figure_storage.exists()
    import_cases(study, path)
    case = study.cases.get()
    assert case.sentences == SENTENCES_WITH_FIGURE and case.text == " ".join(SENTENCES)
    assert len(list(figure_storage.iterdir())) == 2
    figure_editing.update_figure(case=case, number=1, caption="Lead II", position=1)
    assert import_cases(study, path).unchanged == 1
    path.with_name("ecg.png").write_bytes(draw_image("blue"))
    with pytest.raises(ImportValidationError, match="`figures` differs"):
        import_cases(study, path)


def test_importing_again_does_not_bring_back_a_removed_figure(study, write_records):
    import_cases(study, path := write_records(build_record(figures="ecg.png")))
    figure_editing.remove_figure(case=study.cases.get(), number=1)
    assert import_cases(study, path).unchanged == 1
    assert study.cases.get().sentences == SENTENCES


@pytest.mark.parametrize("name", ["../outside.png", "link.png", "LINK.PNG", "drawing.svg", "rows.jsonl", "ABSOLUTE"])
def test_bad_figure_is_an_invalid_row(study, write_records, tmp_path, name):
    (outside := tmp_path / "outside.png").write_bytes(draw_image())
    (tmp_path / "data/link.png").symlink_to(outside)
    path = write_records(build_record(image=name.replace("ABSOLUTE", str(outside))), build_record(id="c2"))
    summary = import_cases(study, path, skip_invalid=True)
    assert (summary.added, [problem.row for problem in summary.problems]) == (1, [1])


def test_missing_file_is_invalid_only_with_a_directory_and_a_later_import_attaches_it(study, write_records, tmp_path):
    path = write_records(build_record(text="He fainted.", images=["later.png"]))
    with pytest.raises(ImportValidationError):
        import_cases(study, path, figure_directory=tmp_path)
    import_cases(study, path)
    assert find_cases_lacking_figures(study) == [study.cases.get().pk]
    (tmp_path / "later.png").write_bytes(draw_image())
    call_command("import_cases", "pilot", str(path), "--figure-directory", str(tmp_path))
    assert study.cases.get().sentences == ["He fainted.", "[Figure 1]"]
    assert find_cases_lacking_figures(study) == []
    undo_import(record=find_import(study))
    assert find_cases_lacking_figures(study) == [study.cases.get().pk]


@pytest.mark.parametrize("images", [["MM-0-a.jpeg"], [{"image_path": "MM-0-a.jpeg"}]])
def test_medxpertqa_layout_needs_no_mapping(study, write_records, tmp_path, images):
    (tmp_path / "data/images").mkdir()
    (tmp_path / "data/images/MM-0-a.jpeg").write_bytes(draw_image(image_format="JPEG"))
    question = "What does this ECG show?\nAnswer Choices: (A) Block (B) Flutter"
    record = {"id": "MM-0", "question": question, "options": {"A": "Block", "B": "Flutter"}, "label": "B"}
    import_cases(study, write_records(record | {"images": images}))
    case = study.cases.get()
    assert (case.sentences, case.question) == (["[Figure 1]"], "What does this ECG show?")


@pytest.mark.parametrize("column", ["image", "radiograph"])
def test_parquet_embeds_images_and_they_distinguish_cases_without_ids(study, tmp_path, column):
    records = [
        build_record(id=None) | {column: {"bytes": draw_image(color), "path": "x.png"}} for color in ("red", "tan")
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path := tmp_path / "train.parquet")
    assert import_cases(study, path).warnings == []
    assert len({case.figures[0]["sha256"] for case in study.cases.all()}) == 2
    assert import_cases(study, path).unchanged == 2


CASE_ZIP = {
    "set/cases.jsonl": json.dumps(build_record(figures="ECG.png")),
    "set/scans/ecg.png": draw_image(),
    "__MACOSX/set/._cases.jsonl": "",
}


def test_uploaded_zip_stores_figures_only_when_confirmed(study, figure_storage):
    upload = uploads.stage_upload(study=study, kind="cases", file=ContentFile(build_zip(CASE_ZIP), "set.zip"))
    assert upload.lines.get().shown["sentences"] == SENTENCES_WITH_FIGURE and not figure_storage.exists()
    uploads.confirm_upload(upload=upload, version=upload.version, skip_invalid=False)
    assert study.cases.get().sentences == SENTENCES_WITH_FIGURE and figure_storage.exists()


def test_api_imports_a_zip(study):
    api = ApiClient(add_member(study, Role.ADMIN))
    response = api.client.post(STUDY_API_PATH + "imports/cases/", {"file": ContentFile(build_zip(CASE_ZIP), "a.zip")})
    assert response.json()["counts"]["figures"] == 1
    [case] = api.list_rows("cases/")
    assert case["kinds"] == ["text", "text", "figure", "text"] and case["figures"][0]["position"] == 3


@pytest.mark.parametrize("limit", ["MAX_ZIP_ENTRY_COUNT", "MAX_ZIP_UNPACKED_BYTES"])
def test_zip_over_a_limit_is_refused(monkeypatch, limit):
    monkeypatch.setattr(figure_sources, limit, 2)
    with pytest.raises(InvalidInputError, match="more than"):
        figure_sources.ZipSource(zipfile.ZipFile(BytesIO(build_zip(CASE_ZIP))))


@pytest.mark.parametrize("name", ["cases.zip", "cases.xlsx"])
def test_zip_with_large_directory_is_refused_before_it_is_listed(study, tmp_path, monkeypatch, name):
    (path := tmp_path / name).write_bytes(build_zip({f"{index}{'a' * 60_000}": b"" for index in range(170)}))
    monkeypatch.delattr(zipfile, "ZipInfo")
    with pytest.raises(InvalidInputError, match="20,000 files"):
        import_cases(study, path)


def test_imported_labels_and_scores_count_text_units_only(study, write_records):
    import_cases(study, write_records(build_record(figures="ecg.png")))
    read = {"case_id": "c1", "reader": "r", "answer": "A", "labels": ["high", "low", "irrelevant"]}
    assert import_reads(study, write_records(read)).warnings == []
    import_model_results(study, write_records({"model": "m", "case_id": "c1", "position": 3, "context_score": 2}))
    assert Read.objects.get().labels == ["high", "low", None, "irrelevant"]
    assert ModelResult.objects.get().context_scores == [None, None, None, 2]


def test_variants_in_a_file_without_figures_inherit_them_unless_pruned(study, write_records):
    import_cases(study, write_records(build_record(figures="ecg.png")))
    rewrite = build_record(variant="colorful", text="He swooned. An ECG is shown. He smokes.")
    path = write_records(rewrite, build_record(variant="relevant", text="He smokes."))
    import_cases(study, path)
    assert [len(case.figures) for case in study.cases.order_by("pk")] == [1, 1, 0]
    assert import_cases(study, path).unchanged == 2


def test_later_import_gives_each_variant_its_own_figure(study, write_records, tmp_path):
    names = {"": "ecg.png", "colorful": "ecg.png", "other_image": "other.png"}
    import_cases(study, write_records(*(build_record(variant=variant) for variant in names)))
    (tmp_path / "data/other.png").write_bytes(draw_image("blue"))
    import_cases(study, write_records(*(build_record(variant=key, figures=name) for key, name in names.items())))
    [original], [same], [other] = study.cases.order_by("pk").values_list("figures", flat=True)
    assert original == same != other
    undo_import(record=find_import(study))
    assert not study.cases.with_figures().exists()


def test_row_study_splits_tables_on_import(db, write_records):
    study = create_study(slug="rows", table_units="row")
    import_cases(study, path := write_records(build_record(text=f"He fainted. {LAB_TABLE}")))
    assert [unit.kind for unit in study.cases.get().units] == ["text", *["table_row"] * 3]
    assert import_cases(study, path).unchanged == 1


@pytest.mark.parametrize(
    "remove", [lambda study: undo_import(record=find_import(study)), lambda study: delete_draft_study(study=study)]
)
def test_undo_and_deletion_remove_the_files(
    db, write_records, figure_storage, django_capture_on_commit_callbacks, remove
):
    study = create_study(slug="draft", status=Study.Status.DRAFT)
    import_cases(study, write_records(build_record(figures="ecg.png")))
    with django_capture_on_commit_callbacks(execute=True):
        remove(study)
    assert not list(figure_storage.iterdir())


def test_directory_lookup_ignores_case_and_unicode_normalization(study, write_records, tmp_path):
    (tmp_path / "Ro\u0308ntgen.PNG").write_bytes(draw_image())
    import_cases(study, write_records(build_record(image="röntgen.png")), figure_directory=tmp_path)
    assert study.cases.get().sentences == SENTENCES_WITH_FIGURE


def test_figure_attached_in_bulk_gets_the_caption_of_the_case_file(study, write_records, tmp_path):
    import_cases(study, write_records(build_record(image="later.png", figure_caption="Lead II")))
    (tmp_path / "later.png").write_bytes(draw_image())
    call_command("attach_figures", "pilot", str(tmp_path))
    assert study.cases.get().figures[0]["caption"] == "Lead II"


def test_row_study_rejects_a_read_with_one_label_for_a_table(db, write_records):
    study = create_study(slug="rows", table_units="row")
    import_cases(study, write_records(build_record(text="", sentences=["He fainted.", LAB_TABLE, "He smokes."])))
    reads = [{"case_id": "c1", "reader": count, "answer": "A", "labels": ["low"] * count} for count in (5, 3)]
    summary = import_reads(study, write_records(*reads), skip_invalid=True)
    assert (summary.added, [problem.row for problem in summary.problems]) == (1, [2])


@pytest.fixture
def figure_file(study, write_records, tmp_path):
    """Return a file that gives a figure to each of the study's three cases."""
    records = [build_record(id=name) for name in "abc"]
    import_cases(study, write_records(*records))
    return write_records(*(record | {"figures": "ecg.png"} for record in records))


def test_figures_of_stored_cases_are_resumed_and_block_claims(
    study, figure_file, figure_storage, monkeypatch, django_capture_on_commit_callbacks
):
    defer_changes(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(case_figures, "apply_pending_changes", lambda study: None)
        assert import_cases(study, figure_file).completed == 3
    assert not study.cases.with_figures().exists()
    assert claims.claim_case(add_reader(study), study.cases.earliest("pk").pk) is None
    assert figure_copy.list_used_file_names() == {path.name for path in figure_storage.iterdir()} != set()
    jobs.drain_queue(study)
    assert study.cases.with_figures().count() == 3
    with django_capture_on_commit_callbacks(execute=True):
        undo_import(record=find_import(study))
    assert not study.cases.with_figures().exists() and not list(figure_storage.iterdir())


@pytest.mark.parametrize("skip_invalid", [False, True])
def test_claim_during_an_import_makes_its_figure_an_invalid_row(
    study, figure_file, figure_storage, monkeypatch, django_capture_on_commit_callbacks, skip_invalid
):
    reader = add_reader(study)
    monkeypatch.setattr(case_figures, "list_variant_ids", lambda *_: claims.get_or_claim_read(reader) and set())
    with django_capture_on_commit_callbacks(execute=True), suppress(ImportValidationError):
        assert import_cases(study, figure_file, skip_invalid=skip_invalid).completed == 2
    assert [len(case.figures) for case in study.cases.order_by("pk")] == [0, skip_invalid, skip_invalid]
    assert any(figure_storage.iterdir()) == skip_invalid
