from dataclasses import asdict
from functools import partial
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.debug import sensitive_post_parameters, sensitive_variables
from django.views.decorators.http import require_GET, require_POST

from annotation.domain import release_schema
from annotation.domain.exceptions import InvalidInputError
from annotation.forms.versioning import lock_study_on_post
from annotation.models import Role, Source
from annotation.permissions import STAFF_ROLES, StudyRequest, require_roles
from annotation.services.studies.sources import list_case_sources, set_source_licence_terms
from annotation.views.shortcuts import paginate_rows, run_if_form_valid
from evaluation.forms.releases import PublishForm, ReleaseForm, RemainingSourcesForm, SourceForm
from evaluation.models import Publication, Release
from evaluation.services.releases import downloads, lifecycle, preview, publications
from evaluation.services.releases.export_options import AllCasesWithheldError
from evaluation.services.releases.validation import get_publish_blocking_reason, get_release_outdated_reason


@require_GET
@require_roles(*STAFF_ROLES)
def release_list(request: StudyRequest) -> HttpResponse:
    releases = request.study.releases.defer("terms", "checksums").order_by("-pk")
    context = {
        "page": paginate_rows(request, releases),
        "is_building": releases.filter(state=Release.State.BUILDING).exists(),
        "has_cases": request.study.cases.in_results().exists(),
    }
    template = "evaluation/releases/table.html" if request.htmx else "evaluation/releases/list.html"
    return render(request, template, context)


@require_roles(*STAFF_ROLES)
def new_release(request: StudyRequest) -> HttpResponse:
    """Preview the posted options, and create the release if the request has the `make` parameter."""
    form = ReleaseForm(request.study, request.POST, is_admin=request.role == Role.ADMIN)
    context: dict[str, object] = {"form": form}
    try:
        if form.is_valid():
            context["preview"] = preview.build_release_preview(request.study, options := form.get_options())
            if "make" in request.POST:
                name = form.cleaned_data["name"]
                release = lifecycle.create_release(study=request.study, name=name, **asdict(options))
                return redirect("release", request.study.slug, release.pk)
    except InvalidInputError as error:
        context |= {"error_message": str(error), "all_withheld": isinstance(error, AllCasesWithheldError)}
    template = "evaluation/releases/preview.html" if request.htmx else "evaluation/releases/new.html"
    return render(request, template, context)


@require_GET
@require_roles(*STAFF_ROLES)
def release_page(request: StudyRequest, pk: int) -> HttpResponse:
    release = get_object_or_404(request.study.releases, pk=pk)
    if request.htmx:
        # The page polls until the build ends.
        is_finished = release.state != Release.State.BUILDING
        return HttpResponse(status=204, headers={"HX-Refresh": "true"} if is_finished else {})
    context: dict[str, object] = {"release": release}
    if release.state == Release.State.READY:
        row_counts = {table.get_path(release.format): release.rows.get(table.name) for table in release_schema.TABLES}
        context |= _build_publish_panel_context(request, release) | {
            "files": [(path, row_counts.get(path), digest) for path, digest in sorted(release.checksums.items())],
            "card": _read_dataset_card_body(release),
            "outdated_reason": get_release_outdated_reason(release),
        }
    return render(request, "evaluation/releases/release.html", context)


@require_GET
@require_roles(*STAFF_ROLES)
def release_images_page(request: StudyRequest, pk: int) -> HttpResponse:
    release = get_object_or_404(request.study.releases, pk=pk)
    context = {"release": release, "page": paginate_rows(request, preview.list_release_images(release))}
    return render(request, "evaluation/releases/images.html", context)


def _read_dataset_card_body(release: Release) -> str:
    """Return the card's Markdown, without its front matter and checksum comment."""
    path = release.directory / release_schema.CARD_PATH
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    return text.partition("\n---\n")[2].rpartition("<!--")[0]


@require_GET
@require_roles(*STAFF_ROLES)
def release_download(request: StudyRequest, pk: int) -> HttpResponseBase:
    try:
        return downloads.build_release_zip_response(get_object_or_404(request.study.releases, pk=pk))
    except InvalidInputError as error:
        return render(request, "evaluation/releases/refused.html", {"cause": error}, status=409)


@require_POST
@require_roles(*STAFF_ROLES)
def release_retry(request: StudyRequest, pk: int) -> HttpResponse:
    lifecycle.retry_release(release=get_object_or_404(request.study.releases, pk=pk))
    return redirect("release", request.study.slug, pk)


@require_POST
@require_roles(Role.ADMIN)
def release_delete(request: StudyRequest, pk: int) -> HttpResponse:
    release = get_object_or_404(request.study.releases, pk=pk)
    try:
        lifecycle.delete_release(release=release)
    except InvalidInputError as error:
        messages.error(request, str(error))
        return redirect("release", request.study.slug, pk)
    messages.success(request, f"Deleted {release.name}.")
    return redirect("releases", request.study.slug)


@require_roles(Role.ADMIN)
@lock_study_on_post
def source_licences_page(request: StudyRequest) -> HttpResponse:
    """Show a form for each source, and one for all sources that have no terms yet."""
    sources = list_case_sources(request.study)
    unset_names = [source.name for source, _ in sources if not source.pk]
    is_bulk, name = "rest" in request.POST, request.POST.get("name")
    edited_source = next((source for source, _ in sources if source.name == name), Source())
    remaining_form = RemainingSourcesForm(unset_names, request.POST if is_bulk else None)
    form = remaining_form if is_bulk else _build_source_licence_form(edited_source, "sent", request.POST or None)
    names = unset_names if is_bulk else [name or ""]
    if (is_bulk or name is not None) and run_if_form_valid(
        form, lambda: set_source_licence_terms(study=request.study, names=names, **form.cleaned_data)
    ):
        messages.success(request, "Saved. It holds for releases made from now on.")
        return redirect(request.get_full_path())
    page = paginate_rows(request, sources)
    rows = [
        (source, case_count, form if source.name == name else _build_source_licence_form(source, f"source{index}"))
        for index, (source, case_count) in enumerate(page)
    ]
    context = {"page": page, "sources": rows, "unset_count": len(unset_names), "remaining_form": remaining_form}
    return render(request, "evaluation/releases/sources.html", context)


def _build_source_licence_form(source: Source, id_prefix: str, data: QueryDict | None = None) -> SourceForm:
    terms = {name: getattr(source, name) for name in SourceForm.base_fields}
    return SourceForm(data, initial=terms, auto_id=f"{id_prefix}_%s")


def _build_publish_panel_context(
    request: StudyRequest, release: Release, form: PublishForm | None = None
) -> dict[str, Any]:
    attempts = list(publications.expire_and_list_hub_uploads(release))
    last = attempts[0] if attempts else None
    published = Publication.objects.filter(release__study=request.study, state=Publication.State.PUBLISHED)
    previous = last or published.last()
    # Preselect "public" only to retry a public upload that failed.
    is_public_retry = last and last.state == Publication.State.FAILED and last.public
    initial = {"repository": previous and previous.repository, "visibility": "public" if is_public_retry else "private"}
    successes = {item.repository: item for item in attempts[::-1] if item.state == Publication.State.PUBLISHED}
    return {
        "release": release,
        "successful_publications": successes.values(),
        "last_publication": last,
        # The page has a checkbox for the command's flag.
        "error_message": last and last.error.replace("with --overwrite", "below"),
        "blocking_reason": get_publish_blocking_reason(release) if release.state == Release.State.READY else "",
        "form": form or PublishForm(request.user, initial=initial),
    }


@sensitive_post_parameters()
@sensitive_variables()
@require_roles(*STAFF_ROLES)
def release_publish(request: StudyRequest, pk: int) -> HttpResponse:
    if request.method == "POST" and request.role != Role.ADMIN:
        raise PermissionDenied
    release, form = get_object_or_404(request.study.releases, pk=pk), None
    if request.method == "POST":
        form = PublishForm(request.user, request.POST)
        if run_if_form_valid(form, partial(_start_hub_upload_from_form, request, release, form)):
            return redirect(request.path) if request.htmx else redirect("release", request.study.slug, pk)
    template = "evaluation/releases/publishing_panel.html" if request.htmx else "evaluation/releases/publishing.html"
    return render(request, template, _build_publish_panel_context(request, release, form))


@sensitive_variables()
def _start_hub_upload_from_form(request: StudyRequest, release: Release, form: PublishForm) -> None:
    data = dict(form.cleaned_data)
    is_public = data.pop("visibility") == "public"
    publications.start_hub_upload(release=release, user=request.user, public=is_public, **data)
