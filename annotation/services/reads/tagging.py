"""Tags, with which a reader records why a case is hard to judge."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from django.db import transaction

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Read, Reader, Tag
from annotation.services.assignment.claims import lock_read, save_read_fields
from annotation.services.consensus import offers
from annotation.services.reads.transitions import clean_reader_note
from annotation.services.reads.versions import accept_non_stale_edits

# Letters select options, and 1 to 3 assign labels.
_TAG_SHORTCUT_KEYS = dict(zip(Tag.Kind.choices, "789", strict=True))


@transaction.atomic
def update_read_tags(
    *,
    reader: Reader,
    token: UUID,
    kinds: Mapping[str, bool],
    note: str | None = None,
    versions: Mapping[str, int] | None = None,
) -> None:
    """Add or remove the tags in `kinds`. A read's tags share one note, which is kept if `note` is None.

    A finished read accepts tags, because a request delayed by a dropped connection can arrive after the answer.
    A kind or note that has a later edit is left unchanged; `versions` has the kinds and `note` as keys.
    """
    if kinds.keys() - set(Tag.Kind.values):
        raise InvalidInputError("That tag does not exist.")
    read = lock_read(reader, token)
    old_notes = dict(read.tags.values_list("kind", "note"))
    accepted_names = accept_non_stale_edits(read, [*kinds, *(() if note is None else ["note"])], versions)
    save_read_fields(read, "edit_versions")
    # The note is deleted with the last tag, so the first tag's note replaces nothing.
    replaces_note = "note" in accepted_names or not old_notes
    note = clean_reader_note(note) if note is not None and replaces_note else next(iter(old_notes.values()), "")
    new_notes = {
        kind: note for kind in Tag.Kind.values if (kinds[kind] if kind in accepted_names else kind in old_notes)
    }
    if new_notes == old_notes:
        return
    read.tags.exclude(kind__in=new_notes).delete()
    read.tags.update(note=note)
    Tag.objects.bulk_create(
        Tag(case_id=read.case_id, reader=reader, read=read, kind=kind, note=note)
        for kind in new_notes
        if kind not in old_notes
    )
    offers.increment_revisions([read.case_id])


def build_tag_template_context(read: Read) -> dict[str, Any]:
    """Return the template context for tags. Only a resumed read can have any; `lock_read` sets `read.has_tags`."""
    notes = dict(read.tags.values_list("kind", "note")) if getattr(read, "has_tags", False) else {}
    return {
        "tags": tuple((kind, label, key, kind in notes) for (kind, label), key in _TAG_SHORTCUT_KEYS.items()),
        "tag_note": next(iter(notes.values()), ""),
    }
