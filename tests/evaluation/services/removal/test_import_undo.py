from dataclasses import replace

import pytest
from django.core.management import CommandError
from django.urls import reverse

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Consensus, Read, Role
from annotation.services.assignment.claims import get_or_claim_read
from annotation.services.imports.cases import import_cases, parse_case_file, save_cases
from annotation.services.participants.cohorts import save_cohort
from annotation.services.studies.lifecycle import create_study
from annotation.services.studies.sources import set_source_licence_terms
from evaluation.models import ModelResult
from evaluation.services.releases.export_options import ExportOptions
from evaluation.services.releases.output_directory import export_to_directory
from evaluation.services.releases.validation import get_release_outdated_reason
from evaluation.services.removal.import_undo import undo_import
from evaluation.services.reports.report_cache import compute_report_fingerprint
from evaluation.services.variants.pruned_variants import create_pruned_variants
from tests.evaluation.services.releases.studies import create_built_release
from tests.evaluation.services.removal.records import build_cases, build_reads, build_result, dump_rows
from tests.support.api_client import ApiClient
from tests.support.concurrency import run_concurrently
from tests.support.factories import add_member, add_read, add_reader

SCORES = [build_result(position=1, context_score=0.5), build_result(position=2, context_score=0.0)]


def undo_and_run_jobs(record):
    counts = undo_import(record=record)
    jobs.drain_queue(record.study)
    return counts


def get_undo_error(record):
    before = dump_rows()
    with pytest.raises(InvalidInputError) as error:
        undo_import(record=record)
    assert dump_rows() == before
    return str(error.value)


def test_undoing_in_reverse_order_restores_each_earlier_state(study, run_import, write_file, run_command):
    other_study, states = create_study(slug="other"), []
    for kind, records in [
        ("cases", build_cases("a", "b")),
        ("cases", build_cases("b", "c") + build_cases("a", variant="theirs")),
        ("reads", build_reads("a", cohort="first")),
        ("reads", build_reads("a", "b", readers=["r1", "r4", "r5"], cohort="first")),
        ("tags", [{"case_id": "a", "tag": "missing_context", "reader": "r1"}]),
        ("results", [build_result(position=1, context_score=0.5), build_result("b", answer="A")]),
        ("results", [build_result(answer="A"), build_result("b", answer="B", repeat=2), build_result("c", answer="")]),
        ("results", [build_result(position=2, context_score=0.0, self_report="low", score_method="log_odds")]),
    ]:
        states.append(dump_rows())
        run_import(kind, records)
    import_cases(other_study, write_file(build_cases("a")))
    run_command("undo_import", "other")
    for state in reversed(states):
        fingerprint = compute_report_fingerprint(study)
        run_command("undo_import", "pilot")
        assert dump_rows() == state
        assert compute_report_fingerprint(study) != fingerprint
    with pytest.raises(CommandError):
        run_command("undo_import", "pilot")


def test_corrected_file_imports_after_undo(study, write_file, run_command):
    output = run_command("import_cases", "pilot", path := write_file(build_cases("a")))
    record = study.imports.get()
    assert (output.split()[-1], record.file_name) == (f"{record.pk}.", path.name)
    run_command("import_cases", "pilot", path)
    run_command("undo_import", "pilot", "--dry-run")
    assert run_command("undo_import", "pilot", "--list").startswith(f"{record.pk}\t")
    assert (study.imports.count(), study.cases.count()) == (1, 1)
    run_command("undo_import", "pilot", record.pk)
    run_command("import_cases", "pilot", write_file(build_cases("a", answer="A")))
    for arguments in (("pilot", record.pk), ("pilot", 10**30), (create_study(slug="other").slug, record.pk + 1)):
        with pytest.raises(CommandError):
            run_command("undo_import", *arguments)
    assert study.cases.get().answer == "A"


def test_shared_reader_cohort_and_run_are_removed_with_last_import_that_uses_them(study, run_import):
    run_import("cases", build_cases("a", "b"))
    state = dump_rows()
    first, second = (
        [run_import("reads", build_reads(name)), run_import("results", [build_result(name, answer="B")])]
        for name in "ab"
    )
    assert list(map(undo_and_run_jobs, first)) == [{"reads": 3}, {"model results": 1}]
    assert Consensus.objects.get().case.external_id == "b"
    assert list(map(undo_and_run_jobs, second)) == [
        {"reads": 3, "readers": 3, "cohorts": 1},
        {"model results": 1, "model runs": 1},
    ]
    assert dump_rows() == state


def test_undo_keeps_cohort_that_a_physician_has_joined(study, run_import):
    run_import("cases", build_cases("a"))
    record = run_import("reads", build_reads("a", cohort="seniors"))
    reader = add_reader(study, "seniors")
    undo_and_run_jobs(record)
    assert get_or_claim_read(reader).case.external_id == "a"


@pytest.mark.parametrize(
    ("needed_kind", "kind", "records"),
    [
        ("cases", "cases", build_cases("a", variant="theirs")),
        ("cases", "tags", [{"case_id": "a", "tag": "missing_context"}]),
        ("reads", "tags", [{"case_id": "a", "tag": "missing_context", "reader": "r1"}]),
        ("results", "results", SCORES),
    ],
)
def test_undo_names_later_imports_that_depend_on_it(run_import, needed_kind, kind, records):
    earlier = {"cases": build_cases("a"), "reads": build_reads("a"), "results": [build_result(answer="B")]}
    imports = {name: run_import(name, rows) for name, rows in earlier.items()}
    later = run_import(kind, records)
    assert f"import {later.pk} (" in get_undo_error(imports[needed_kind])


@pytest.mark.parametrize("purpose", ["study", "practice"])
def test_claim_blocks_undo_of_its_case_only(study, run_import, purpose):
    claimed = run_import("cases", build_cases("a"), purpose=purpose)
    unclaimed = run_import("cases", build_cases("b"))
    get_or_claim_read(add_reader(study))
    assert "'a'" in get_undo_error(claimed)
    assert undo_and_run_jobs(unclaimed) == {"cases": 1}


def test_only_physicians_work_since_an_import_of_reads_blocks_its_undo(study, run_import):
    run_import("cases", build_cases("a"))
    add_read(case := study.cases.get(), ["low", "low"])
    state = dump_rows()
    undo_and_run_jobs(run_import("reads", build_reads("a")))
    assert dump_rows() == state
    record = run_import("reads", build_reads("a"))
    add_read(case, ["high", None], reader=add_reader(study, "adjudicators"), purpose="adjudication")
    assert "'a'" in get_undo_error(record)


def test_undo_removes_or_invalidates_unread_derived_variants(study, run_import):
    cases = run_import("cases", build_cases("a"))
    reads, scores = run_import("reads", build_reads("a")), run_import("results", SCORES)
    for kind in ("relevant", "top:m"):
        create_pruned_variants(study=study, kind=kind)
    run = study.model_runs.create(name="own", model="own", backend="local")
    run.results.create(case=study.cases.get(variant="relevant"), question="answer", status="ok", answer="B")
    assert undo_and_run_jobs(scores)["variants made from it"] == 1
    undo_and_run_jobs(reads)
    assert study.cases.get(variant="relevant").derivation["stale"]
    assert list(undo_and_run_jobs(cases).values()) == [1, 1, 1]
    assert not (study.cases.exists() or ModelResult.objects.exists())


@pytest.mark.parametrize(("variant", "blocked_kind"), [("relevant", "reads"), ("top:m", "results")])
def test_read_of_derived_variant_blocks_undo(study, run_import, variant, blocked_kind):
    cases = run_import("cases", build_cases("a"))
    imports = {"reads": run_import("reads", build_reads("a")), "results": run_import("results", SCORES)}
    create_pruned_variants(study=study, kind=variant)
    add_read(study.cases.get(variant=variant), answer_only=True)
    assert all(variant in get_undo_error(record) for record in (cases, imports[blocked_kind]))


def test_undo_refills_cohort_sample_from_remaining_cases(study, run_import):
    cohort = save_cohort(study=study, name="sampled", selection="sample", sample_size=1)
    first = run_import("cases", build_cases("a"))
    run_import("cases", build_cases("b"))
    undo_and_run_jobs(first)
    assert cohort.offers.get().family == "b"


def test_undo_restores_source_terms_once_no_import_restricts_them(study, run_import, write_file):
    run_import("cases", build_cases("a", source="own"))
    set_source_licence_terms(study=study, names=["own"], licence="MIT", credit="", may_be_republished=True)
    state = dump_rows()
    for name in "bc":
        parsed = parse_case_file(study, write_file(build_cases(name, source="own") + build_cases(name * 2, source="x")))
        save_cases(study, parsed.map_valid(lambda draft: replace(draft, not_for_redistribution=True)))
    _, first, second = study.imports.order_by("pk")
    undo_and_run_jobs(first)
    assert study.sources.filter(not_for_redistribution=True).count() == 2
    undo_and_run_jobs(second)
    assert dump_rows() == state


def test_imports_of_an_export_can_be_undone(study, run_import, run_command, tmp_path):
    run_import("cases", build_cases("a"))
    run_import("reads", build_reads("a"))
    run_import("results", [*SCORES, build_result(answer="B")])
    export_to_directory(study, tmp_path / "export", ExportOptions(format="jsonl"))
    copy, state = create_study(slug="copy"), dump_rows()
    for command in ("import_cases", "import_reads", "import_model_results"):
        run_command(command, "copy", tmp_path / "export")
    for record in copy.imports.order_by("-pk"):
        undo_and_run_jobs(record)
    assert dump_rows() == state


def test_undo_outdates_only_releases_that_hold_the_import(study, run_import):
    run_import("cases", build_cases("a"))
    earlier = create_built_release(study, for_publishing=True)
    record = run_import("cases", build_cases("b"))
    later = create_built_release(study, for_publishing=True)
    undo_and_run_jobs(record)
    assert [bool(get_release_outdated_reason(release)) for release in (earlier, later)] == [False, True]


def test_page_and_api_preview_and_undo(study, run_import, client):
    cases, reads = run_import("cases", build_cases("a")), run_import("reads", build_reads("a"))
    client.force_login(admin := add_member(study, Role.ADMIN))
    api, url = ApiClient(admin), reverse("undo_import", args=["pilot", reads.pk])
    assert url in client.get(reverse("imports", args=["pilot"])).text
    assert client.get(url).context["counts"] == api.get(f"imports/{reads.pk}/").json()["removals"] != {}
    assert api.post(f"imports/{cases.pk}/undo/").status_code == 400
    client.post(url)
    assert api.post(f"imports/{cases.pk}/undo/").json()["removals"] == {"cases": 1}
    assert [bool(row["undone_at"]) for row in api.list_rows("imports/")] == [True, True]
    assert list(study.audit_events.filter(action="import.undone").values_list("actor_id", flat=True)) == [admin.pk] * 2


@pytest.mark.django_db(transaction=True)
def test_concurrent_claim_and_undo_leave_either_the_read_or_no_case(study, run_import):
    def try_undo():
        try:
            return undo_import(record=record)
        except InvalidInputError:
            return None

    for number in range(6):
        record, reader = run_import("cases", build_cases(str(number))), add_reader(study)
        study.offers.exclude(family=str(number)).delete()
        actions = [try_undo, try_undo, lambda reader=reader: get_or_claim_read(reader)]
        outcomes = run_concurrently(lambda action: action(), actions)
        assert sum(map(bool, outcomes)) == 1
        assert study.cases.filter(external_id=number).exists() == Read.objects.filter(reader=reader).exists()
