"""Connects `evaluation` to the signals and registries of `annotation`."""

from annotation import signals
from annotation.services.imports.importer_registry import IMPORTERS
from evaluation.services.releases.lifecycle import remove_incomplete_releases
from evaluation.services.reports.report_cache import get_lead_case_sd
from evaluation.services.runs import result_import, result_positions, scheduling
from evaluation.services.variants import pruned_variants, validation_results

signals.consensus_changed.connect(pruned_variants.mark_stale_variants)
signals.consensus_changed.connect(scheduling.enqueue_inference_on_consensus)
signals.cases_added.connect(scheduling.enqueue_inference_on_new_cases)
signals.cases_cleared.connect(scheduling.enqueue_phi_cleared_cases)
signals.variants_checking.connect(validation_results.check_imported_variants)
signals.variants_staged.connect(validation_results.save_imported_variant_checks)
signals.originals_changed.connect(validation_results.recheck_variants)
signals.case_corrected.connect(validation_results.recheck_edited_case_variants)
signals.case_corrected.connect(scheduling.invalidate_case_model_results)
signals.figures_changed.connect(validation_results.recheck_edited_case_variants)
signals.units_moved.connect(result_positions.move_model_result_values)
signals.case_sd_requested.connect(get_lead_case_sd)
IMPORTERS["results"] = result_import.RESULT_IMPORTER
signals.site_restored.connect(remove_incomplete_releases)
