"""The assignment policy in the report, the methods section, a release and its import."""

import pertinent
from annotation.models import Read
from annotation.parsers.release_reader import ReleaseReader
from annotation.services.imports.release_reads import import_exported_reads
from annotation.services.studies.lifecycle import create_study
from evaluation.reports.latex.methods import _describe_early_policy
from evaluation.reports.sections.selection import describe_assignment_policy
from tests.annotation.services.assignment.test_early_policy import (
    add_answered_case,
    add_hard_source_rule,
    add_stopped_case,
)
from tests.evaluation.services.reports.studies import get_report_statistics
from tests.evaluation.services.reports.test_expected import run_command_line
from tests.support.factories import add_case, add_read


def list_policies(study):
    return sorted(Read.objects.filter(case__study=study).values_list("family", "policy"))


def test_policy_is_reported_exported_and_imported(study, export, tmp_path):
    add_hard_source_rule(study)
    add_stopped_case(study), add_stopped_case(study), add_answered_case(study, "AAAAAA", source="easy")
    case = add_answered_case(study, "AB", source="easy")
    add_read(case, ["high", "low", "low"], policy="routed"), add_read(case, ["high", "low", "low"], imported=True)

    selection = get_report_statistics(study)["selection"]
    expected = {"stopped_early": 3, "stopped_out_of_reach": 1, "expected_lost": 0.1, "early_reads": 15}
    assert (expected | {"routed_reads": 1, "votes": 3, "routed_votes": 1}).items() <= selection.items()
    assert [stats["stopped_early"] for _, stats in sorted(selection["by_source"].items())] == [1, 2]
    run_command_line(f"report pilot --latex {tmp_path / 'latex'}")
    assert describe_assignment_policy(selection) in " ".join((tmp_path / "latex/methods.tex").read_text().split())

    directory = export("csv")
    assert pertinent.compute_report(pertinent.load_release(directory)).to_dict()["selection"] == selection
    copy = create_study(slug="copy")
    for _ in range(4):
        add_case(copy)
    import_exported_reads(copy, ReleaseReader(directory, "csv"))
    assert list_policies(copy) == list_policies(study)


def test_methods_describe_routing_only_if_a_read_was_routed():
    stats = {"early_reads": 3, "stopped_early": 0, "votes": 3, "routed_votes": 0}
    texts = [" ".join(_describe_early_policy({"selection": stats | {"routed_reads": count}})) for count in (0, 1)]
    assert ["shrinkage" in text for text in texts] == [False, True]
