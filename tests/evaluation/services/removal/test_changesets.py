"""Imports and undos take effect at once or not at all: across a kill, and beside other people's changes."""

import itertools
import re
import sqlite3
from contextlib import closing
from functools import partial
from zipfile import ZipFile

import pytest
from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.urls import reverse

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Changeset, Offer, Read, Role
from annotation.services.assignment.claims import get_or_claim_read
from annotation.services.imports import changesets
from annotation.services.imports.locking import CaseGuard
from annotation.services.moderation.answer_keys import correct_answer_key
from annotation.services.monitoring.study_progress import list_recently_completed_cases
from annotation.services.participants.cohorts import save_cohort
from annotation.services.participants.panel_links import get_link_state, save_panel_link
from annotation.services.participants.withdrawal import withdraw_from_study
from annotation.services.studies.lifecycle import set_study_status, update_study
from evaluation.inference.types import Judgment
from evaluation.models import ModelResult, RewriteCheck
from evaluation.services.removal.import_undo import undo_import
from evaluation.services.runs.scheduling import start_model_run
from evaluation.services.variants import persistence, pruned_variants, revisions
from evaluation.services.variants.generation import save_rewrite
from pertinent.operations.backup import figure_copy
from pertinent.operations.backup.archive import DATABASE_FILENAME
from pertinent.operations.backup.create import create_backup
from pertinent.tasks import clean_up_expired_rows
from tests.evaluation.services.removal.conftest import IMPORTERS
from tests.evaluation.services.removal.records import build_cases, build_reads, build_result
from tests.support.api_client import ApiClient
from tests.support.crashes import run_until_killed
from tests.support.factories import add_case, add_member, add_reader

IMPORTS = [
    ("cases", build_cases("b", "c") + build_cases("b", variant="theirs")),
    ("reads", build_reads("a", "b", cohort="panel")),
    ("tags", [{"case_id": case_id, "tag": "missing_context", "reader": "r1"} for case_id in "abc"]),
    ("results", [build_result(case_id, answer="A") for case_id in "ab"]),
    ("results", [build_result(case_id, position=1, context_score=0.5) for case_id in "abc"]),
]


@pytest.fixture
def before_commit(monkeypatch):
    """Return a function that schedules a callback for when the next changeset's rows are all staged."""
    callbacks, require_unchanged = [], CaseGuard.require_unchanged

    def run_callbacks(guard):
        while callbacks:
            callbacks.pop()()
        require_unchanged(guard)

    monkeypatch.setattr(CaseGuard, "require_unchanged", run_callbacks)
    return callbacks.append


def dump_visible_rows():
    return {
        model.__name__: sorted(
            repr(row | {"id": abs(row["id"]), "changeset_mark": None}) for row in model.objects.values()
        )
        for model in changesets.list_staged_models()
    }


def count_hidden_rows():
    return sum(model.including_hidden.count() - model.objects.count() for model in changesets.list_staged_models())


def retry_with_later_kills(study, action):
    """Retry `action` until it changes any visible row, and then its recovery. Return each model's row count."""
    before, commit_counts = dump_visible_rows(), itertools.count(1)
    while (after := dump_visible_rows()) == before:
        assert run_until_killed(action, next(commit_counts))
    commit_counts = itertools.count(1)
    while run_until_killed(partial(finalize_changesets, study), next(commit_counts)):
        assert dump_visible_rows() == after
    assert (dump_visible_rows(), count_hidden_rows(), Changeset.objects.count()) == (after, 0, 0)
    assert not ModelResult.objects.filter(pk__lt=0).exists()
    return {name: len(rows) for name, rows in after.items() if rows and name != "Import"}


def finalize_changesets(study):
    with changesets.lock_imports(study):
        pass


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_kill_after_any_commit_leaves_all_rows_or_none(transactional_db, study, write_file):
    add_case(study, "a", sentences=2)
    expected_counts = [{"Case": 1, "Offer": 1}]
    additions = [
        {"Case": 4, "Offer": 3},
        {"Read": 6, "Reader": 3, "Cohort": 1},
        {"Tag": 3},
        {"ModelResult": 2, "ModelRun": 1},
        {"ModelResult": 3},
    ]
    for (kind, records), counts in zip(IMPORTS, additions, strict=True):
        expected_counts.append(expected_counts[-1] | counts)
        action = partial(IMPORTERS[kind], study, write_file(records, "jsonl"))
        assert retry_with_later_kills(study, action) == expected_counts[-1]
    assert ModelResult.objects.filter(answer="A", context_scores=[0.5, None]).count() == 2
    for record, counts in zip(study.imports.order_by("-pk"), expected_counts[-2::-1], strict=True):
        assert retry_with_later_kills(study, partial(undo_import, record=record)) == counts


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_worker_deletes_the_rows_of_a_killed_import(transactional_db, study, write_file):
    assert run_until_killed(partial(IMPORTERS["cases"], study, write_file(build_cases("a"), "jsonl")), 1)
    assert count_hidden_rows() == 1
    # PostgreSQL releases the lock once it notices the closed connection.
    while not study.jobs.exists():
        clean_up_expired_rows()
    jobs.drain_queue(study)
    assert not (Case.including_hidden.exists() or Changeset.objects.exists())


def test_pages_and_api_show_nothing_before_the_commit(study, run_import, before_commit, client):
    add_case(study, "a", sentences=2)
    client.force_login(admin := add_member(study, Role.ADMIN))
    api, staged_states = ApiClient(admin), []

    def load_state():
        pages = ("study", "people", "case_browser", "imports", "sources")
        texts = [client.get(reverse(name, args=[study.slug])).text for name in pages]
        lists = ("cases", "cohorts", "readers", "reads", "consensus", "runs", "imports")
        return [re.sub(r"\w{64}", "", text) for text in texts] + [api.list_rows(f"{name}/") for name in lists]

    for kind, records in IMPORTS:
        before = load_state()
        before_commit(lambda: staged_states.append((load_state(), count_hidden_rows() > 0)))
        run_import(kind, records)
        assert staged_states.pop() == (before, True)


def test_backup_omits_an_uncommitted_import(transactional_db, study, run_import, before_commit, tmp_path, monkeypatch):
    # Django's test case forbids connections to the backup's database.
    monkeypatch.setattr(BaseDatabaseWrapper, "ensure_connection", lambda self: self.connection or self.connect())
    add_case(study, "a")
    before_commit(partial(create_backup, tmp_path / "backup.zip", lambda row_count: None))
    run_import(*IMPORTS[0])
    with closing(sqlite3.connect(ZipFile(tmp_path / "backup.zip").extract(DATABASE_FILENAME, tmp_path))) as database:
        tables = ("annotation_case", "annotation_offer", "annotation_import", "evaluation_rewritecheck")
        assert [database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables] == [1, 1, 0, 0]
    assert RewriteCheck.objects.count() == 1


def test_live_changeset_is_not_swept_or_offered(study, run_import, before_commit):
    reader, claims = add_reader(study), []
    before_commit(lambda: claims.append(get_or_claim_read(reader)))
    if connection.vendor == "sqlite":
        # On PostgreSQL, one connection can take its own lock again.
        before_commit(partial(changesets.finalize_abandoned_changesets, study))
    run_import("cases", build_cases("a"))
    assert claims == [None]
    assert get_or_claim_read(reader).case.external_id == "a"


def test_offers_follow_settings_that_change_during_an_import(study, run_import, before_commit):
    before_commit(partial(update_study, study=study, read_target=5))
    before_commit(partial(save_cohort, study=study, name="sample", selection="sample", sample_size=2, read_target=1))
    run_import("cases", build_cases("a", "b", "c"))
    assert sorted(Offer.including_hidden.values_list("target", flat=True)) == [1, 1, 5, 5, 5]


def test_undo_keeps_a_case_that_the_site_created_between_two_batches(study, run_import, monkeypatch):
    def write_with_other_case(items, write, **options):
        for item in items:
            write([item])
            if not study.cases.exists():
                add_case(study, "other")

    monkeypatch.setattr(changesets, "write_in_batches", write_with_other_case)
    assert undo_import(record=run_import("cases", build_cases("a", "b"))) == {"cases": 2}
    assert Case.including_hidden.get().external_id == "other"


def test_reader_joins_a_cohort_that_an_import_has_staged(study, run_import, before_commit):
    add_case(study, "a", sentences=2)
    before_commit(partial(add_reader, study))
    undo_import(record=run_import("reads", build_reads("a")))
    assert study.cohorts.get().readers.get().origin == "invited"


def test_reader_joins_a_cohort_that_an_undo_is_removing(study, run_import, before_commit):
    add_case(study, "a", sentences=2)
    record = run_import("reads", build_reads("a"))
    before_commit(partial(add_reader, study))
    undo_import(record=record)
    assert study.cohorts.get().readers.get().origin == "invited"


@pytest.mark.parametrize("change", ["key", "withdrawal"])
def test_conflicting_change_cancels_an_import_of_reads(study, run_import, before_commit, change):
    run_import("cases", build_cases("a", "b"))
    run_import("reads", build_reads("a", readers=["r1"]))
    if change == "key":
        before_commit(partial(correct_answer_key, case=study.cases.get(external_id="b"), letter="A"))
    else:
        before_commit(partial(withdraw_from_study, reader=study.readers.get(), keep_reads=True))
    with pytest.raises(InvalidInputError, match="changed meanwhile"):
        run_import("reads", build_reads("b"))
    assert (Read.including_hidden.count(), count_hidden_rows(), study.imports.count()) == (1, 0, 2)


def test_claim_during_an_undo_cancels_it(study, run_import, before_commit):
    record, reader = run_import("cases", build_cases("a", "b")), add_reader(study)
    before_commit(partial(get_or_claim_read, reader))
    with pytest.raises(InvalidInputError, match="physicians have begun"):
        undo_import(record=record)
    assert (study.cases.count(), study.offers.count(), count_hidden_rows()) == (2, 2, 0)


def test_undo_hides_rows_that_are_added_to_its_cases_meanwhile(study, run_import, before_commit, monkeypatch):
    record = run_import("cases", build_cases("a"))
    run = study.model_runs.create(name="m", model="m", backend="local")
    before_commit(partial(start_model_run, run))
    before_commit(partial(save_cohort, study=study, name="own", read_target=1))
    before_commit(partial(add_case, study, "a", variant="later"))
    monkeypatch.setattr(changesets, "delete_marked_rows", lambda model, mark: None)
    monkeypatch.setattr(Changeset, "delete", lambda changeset: None)
    undo_import(record=record)
    assert [model.objects.count() for model in (Case, Offer, ModelResult)] == [0, 0, 0]
    assert [model.including_hidden.count() for model in (Case, Offer, ModelResult)] == [2, 2, 2]


def test_imported_reads_have_their_final_status_before_the_recount(study, run_import, before_commit):
    run_import("cases", build_cases("a", "b") + build_cases("a", variant="theirs"))
    study.cases.filter(external_id="b").update(retired=True)
    rows = Read.including_hidden.order_by("pk").values_list("usable", "counted", "surplus")
    for role in ("voting", "compared"):
        staged_rows = []
        before_commit(partial(staged_rows.extend, rows.all()))
        reads = build_reads("a", "b", readers=[role]) + build_reads("a", readers=[role], variant="theirs")
        run_import(
            "reads", reads + build_reads("a", readers=[f"wrong {role}"], answer="A"), cohort=role, cohort_role=role
        )
        assert staged_rows == list(rows.all())


@pytest.mark.parametrize("is_concurrent", [False, True])
def test_undo_keeps_a_cohort_with_a_sign_up_link(study, run_import, before_commit, is_concurrent):
    add_case(study, "a", sentences=2)
    record = run_import("reads", build_reads("a"))
    create_link = partial(save_panel_link, cohort=study.cohorts.get(), max_signups=5)
    before_commit(create_link) if is_concurrent else create_link()
    undo_import(record=record)
    assert get_link_state(study.panel_links.get()) == "open"


def hide_cases(study, **filters):
    Case.objects.filter(**filters).update(changeset_mark=Changeset.objects.create(study=study).addition_mark)


def test_variant_that_an_import_holds_is_not_made_again(study, run_import):
    run_import("cases", build_cases("a", "b"))
    run_import("reads", build_reads("a", "b"))
    original = study.cases.get(external_id="a")
    for kind in ("relevant", "revised", "summary"):
        persistence.build_variant(original, kind).save()
    hide_cases(study, variant__gt="")
    writer = study.writers.create(variant="summary", model="m")
    original.unmade_variants.create(variant="summary", status="waiting")
    for action in (
        partial(pruned_variants.create_pruned_variants, study=study, kind="relevant"),
        partial(revisions.save_revised_case, original=original, question="Why?"),
        partial(save_rewrite, writer, original, Judgment(status="ok", reply="A fever in May."), {}),
    ):
        with pytest.raises(InvalidInputError, match="in progress"):
            action()
    pruned_variants._create_pruned_variant_batch(
        study, [case.pk for case in study.cases.all()], kind="relevant", seed=0
    )
    assert study.cases.get(variant="relevant").external_id == "b"


def test_hidden_case_is_not_rewritten_or_backed_up(study):
    case = add_case(study, figures=[{"sha256": "0" * 64, "position": 1}])
    case.unmade_variants.create(variant="summary", status="waiting")
    assert persistence.filter_unmade_variants(study).exists() and figure_copy.list_used_file_names()
    hide_cases(study)
    assert not (persistence.filter_unmade_variants(study).exists() or figure_copy.list_used_file_names())


def test_staged_reads_do_not_reorder_the_completed_cases(study, run_import, before_commit):
    run_import("cases", build_cases("a", "b"))
    run_import("reads", build_reads("a", "b"))
    cases = []
    before_commit(lambda: cases.extend(list_recently_completed_cases(study)))
    run_import("reads", build_reads("a", readers=["r4"]))
    assert [case.external_id for case in cases] == ["b", "a"]


@pytest.mark.parametrize(("is_paused_by_admin", "expected_status"), [(False, "open"), (True, "paused")])
def test_undo_reopens_a_study_that_the_import_took_over_budget(study, run_import, is_paused_by_admin, expected_status):
    add_case(study, "a", sentences=2)
    record = run_import("reads", [row | {"seconds": 1800} for row in build_reads("a")])
    if is_paused_by_admin:
        set_study_status(study=study, status="paused")
    assert update_study(study=study, hours_budget=1).status == "paused"
    undo_import(record=record)
    study.refresh_from_db()
    assert study.status == expected_status
