"""Ordering the edits that a reader makes to one read on several devices.

An edit's version is the server time at which it was made, in milliseconds. The browser derives it from the
server time in its last response, so neither a device's clock offset nor a delivery delay affects the order.
"""

from collections.abc import Iterable, Mapping

from django.utils import timezone

from annotation.models import Read

# The version of a value that a page displays and sends, but that the reader did not edit there.
UNEDITED_VERSION = 0


def get_current_edit_timestamp() -> int:
    return int(timezone.now().timestamp() * 1000)


def accept_non_stale_edits(read: Read, names: Iterable[str], versions: Mapping[str, int] | None) -> set[str]:
    """Return the `names` that have no later edit, and update `read.edit_versions`. The caller saves `read`.

    A name that is absent from `versions`, or whose version is in the future, gets the current version.
    """
    current_version = get_current_edit_timestamp()
    accepted_names = set()
    for name in names:
        stored_version = read.edit_versions.get(name, UNEDITED_VERSION)
        max_version = max(current_version, stored_version)
        version = min((versions or {}).get(name, max_version), max_version)
        if version >= stored_version:
            read.edit_versions[name] = version
            accepted_names.add(name)
    return accepted_names
