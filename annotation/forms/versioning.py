"""Optimistic concurrency control for edit forms: a stale form never overwrites a newer value."""

import hashlib
from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any
from urllib.parse import parse_qsl, urlencode

from django import forms
from django.db import transaction
from django.http import HttpResponseBase
from django.utils.text import get_text_list

from annotation.models import Study
from annotation.permissions import StudyRequest

_VERSION_PARAMETER = "form_version"


def _normalize_form_value(value: object) -> str:
    """Return the same text for a stored value and for that value as a browser submits it."""
    return "" if value is None or value is False else str(value).replace("\r\n", "\n").strip()


def _hash_form_value(value: object) -> str:
    return hashlib.sha256(_normalize_form_value(value).encode(errors="replace")).hexdigest()[:16]


def _describe_form_value(field: forms.BoundField, value: object) -> str:
    if field.widget_type == "checkbox":
        return "ticked" if value else "not ticked"
    text = _normalize_form_value(value)
    return f"“{dict(getattr(field.field, 'choices', ())).get(text, text)}”" if text else "empty"


class VersionedForm(forms.Form):
    """A form whose initial values are the stored values. `form_start.html` renders its version.

    The version is a hash of each initial value. If a value has changed since the submitted form was
    rendered, the form is invalid and holds a three-way merge for the user to review: fields that they did
    not edit take the stored value, and fields that they edited keep their input. A submission without a
    version is unconditional, like an HTTP request without `If-Match`.

    Decorate the view with `lock_study_on_post`, so that the comparison and the write are atomic.
    """

    def get_dependencies(self) -> dict[str, object]:
        """Return the stored values, by label, that are not fields but that saving depends on."""
        return {}

    def get_version(self) -> str:
        values = {field.name: field.initial for field in self} | self.get_dependencies()
        return urlencode({name: _hash_form_value(value) for name, value in values.items()})

    def full_clean(self) -> None:
        errors = self.merge_stored_values() if _VERSION_PARAMETER in self.data else []
        super().full_clean()
        for field_name, message in errors:
            self.add_error(field_name, message)

    def merge_stored_values(self) -> list[tuple[str | None, str]]:
        """Merge newer stored values into `self.data`, and return the errors as (field name, message)."""
        base_hashes = dict(parse_qsl(self.data[_VERSION_PARAMETER]))
        merged_data: Any = copy(self.data)
        errors: list[tuple[str | None, str]] = []
        changed_labels = [
            label
            for label, value in self.get_dependencies().items()
            if base_hashes.pop(label, None) != _hash_form_value(value)
        ]
        for field in self:
            base_hash, submitted_hash = (
                base_hashes.pop(field.name, _hash_form_value(None)),
                _hash_form_value(field.data),
            )
            if _hash_form_value(field.initial) in (base_hash, submitted_hash):
                continue
            changed_labels.append(str(field.label))
            if submitted_hash == base_hash:
                merged_data[field.name] = _normalize_form_value(field.initial)
            else:
                stored_value = _describe_form_value(field, field.initial)
                errors.append((field.name, f"Saving replaces the newer value, which is {stored_value}."))
        # The remaining hashes belong to fields that no longer exist.
        for name, base_hash in base_hashes.items():
            if (text := _normalize_form_value(self.data.get(name))) and _hash_form_value(text) != base_hash:
                errors.append((None, f"Not saved: a field that you edited was removed. You typed “{text}”."))
        if changed_labels:
            labels = get_text_list([f"“{label}”" for label in dict.fromkeys(changed_labels)], "and")
            message = (
                f"Not saved yet: {labels} changed after you opened this page. "
                "The form now combines that change with your edits. Check it, then save again."
            )
            errors.insert(0, (None, message))
        self.data = merged_data
        return errors


def lock_study_on_post(view: Callable[..., HttpResponseBase]) -> Callable[..., HttpResponseBase]:
    """Run a POST in one transaction, with `request.study` locked and reloaded. Apply below `require_roles`."""

    @wraps(view)
    def call_with_lock(request: StudyRequest, **kwargs: Any) -> HttpResponseBase:
        if request.method != "POST":
            return view(request, **kwargs)
        with transaction.atomic():
            request.study.refresh_from_db(from_queryset=Study.objects.select_for_update(no_key=True))
            return view(request, **kwargs)

    return call_with_lock
