"""Signals through which `evaluation` reacts to changes, without `annotation` importing it."""

from django.dispatch import Signal

# Sent in the transaction that imported or restored cases or changed their purpose, with `study` and `case_ids`.
cases_added = Signal()
# Sent in the transaction that confirmed or edited cases which were withheld for suspected patient
# identifiers, with `study` and `case_ids`: the cases and variants that are no longer withheld.
cases_cleared = Signal()
# Sent in the transaction of `rebuild_consensus`, with `study` and `case_ids`.
consensus_changed = Signal()
# Sent in the transaction that edited a case, with `case` and `reworded`: False if only the sentence split changed.
case_corrected = Signal()
# Sent in the transaction that changed the figures of `case` and of its variants.
figures_changed = Signal()
# Sent before that for each changed `case`, with `position_map`: each remaining unit's new position, by its old one,
# and `changed_hashes`: those of the figures that were removed or got another caption.
units_moved = Signal()
# Sent with `study`. The receiver returns the SD between its cases of a model's lead over physicians, or None.
case_sd_requested = Signal()
# Sent in the transaction that restored a backup's rows and files. A receiver returns a list of warnings.
site_restored = Signal()
# Sent with `pairs` of an original, or None, and its variant, which may be unsaved. The receiver returns each pair's
# findings, or None if that variant needs no check.
variants_checking = Signal()
# Sent in a transaction of an import, with the `findings` of its hidden variants, by case ID.
variants_staged = Signal()
# Sent outside a transaction after an import or undo, with `study` and the `variant_ids` that got or lost an original.
originals_changed = Signal()
