"""Request parsing, pagination, error handling and responses that views share."""

import csv
from collections.abc import Callable, Iterable
from typing import Any

from django import forms
from django.contrib import messages
from django.core.paginator import Page, Paginator
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.utils.http import content_disposition_header

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import escape_csv_formula

MAX_SELECTED_COUNT = 900
PAGE_SIZE = 50


def get_post_data(request: HttpRequest) -> QueryDict | None:
    return request.POST if request.method == "POST" else None


def parse_selected_ids(request: HttpRequest) -> list[int]:
    ids = [int(value) for value in request.POST.getlist("chosen") if value.isdecimal() and len(value) < 18]
    if not 1 <= len(ids) <= MAX_SELECTED_COUNT:
        raise InvalidInputError(f"Tick from 1 to {MAX_SELECTED_COUNT} people first." if ids else "Tick someone first.")
    return ids


def run_and_flash_result(request: HttpRequest, action: Callable[[], Any], success_message: str | None = None) -> None:
    """Call `action`, and show its `InvalidInputError`, or else `success_message`, which defaults to its result."""
    try:
        result = action()
        messages.success(request, result if success_message is None else success_message)
    except InvalidInputError as error:
        messages.error(request, str(error))


def run_if_form_valid(form: forms.BaseForm, action: Callable[[], object]) -> Any:
    """Call `action` if `form` is valid, and add an `InvalidInputError` to the form as a non-field error.

    Return False on failure. On success, return the result of `action`, or True if that result is falsy.
    """
    if form.is_valid():
        try:
            return action() or True
        except InvalidInputError as error:
            form.add_error(None, str(error))
    return False


def paginate_rows(request: HttpRequest, rows: Any, page_size: int = PAGE_SIZE) -> Page:
    """Return the page of `rows`, a sequence or queryset, that the `page` query parameter names."""
    return Paginator(rows, page_size).get_page(request.GET.get("page"))


def render_invalid_link_page(request: HttpRequest, cause: str) -> HttpResponse:
    return render(request, "account/invalid_link.html", {"cause": cause}, status=410)


def build_csv_response(filename: str, rows: Iterable[Iterable[Any]]) -> HttpResponse:
    disposition = content_disposition_header(True, filename) or ""
    # Without the byte order mark, Excel garbles accented names.
    response = HttpResponse("\ufeff", "text/csv; charset=utf-8", headers={"Content-Disposition": disposition})
    writer = csv.writer(response)
    for row in rows:
        writer.writerow(escape_csv_formula(cell) if isinstance(cell, str) else cell for cell in row)
    return response
