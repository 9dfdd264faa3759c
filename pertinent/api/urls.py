from django.conf import settings
from django.urls import include, path, re_path
from django.utils.csp import CSP
from django.views.decorators.csp import csp_override
from django.views.decorators.http import require_safe
from drf_spectacular.views import SpectacularSwaggerSplitView
from rest_framework.routers import SimpleRouter

from pertinent.api import errors, openapi
from pertinent.api.views import (
    cases,
    figures,
    identifiers,
    import_records,
    imports,
    panels,
    participants,
    planning,
    questions,
    reads,
    releases,
    reports,
    runs,
    set_aside,
    studies,
)

_STUDY_ROUTE = "studies/<slug:study>"

router = SimpleRouter(use_regex_path=False)
router.register("studies", studies.StudyViewSet, "studies")
for name, viewset in {
    "cases": cases.CaseViewSet,
    "missing-figures": figures.MissingFigureViewSet,
    "set-aside": set_aside.SetAsideViewSet,
    "identifiers": identifiers.FlaggedCaseViewSet,
    "imports": imports.ImportViewSet,
    "cohorts": participants.CohortViewSet,
    "invitations": participants.InvitationViewSet,
    "signups": panels.SignupViewSet,
    "readers": participants.ReaderViewSet,
    "questions": questions.QuestionViewSet,
    "reads": reads.ReadViewSet,
    "my-reads": reads.OwnReadViewSet,
    "consensus": reads.ConsensusViewSet,
    "runs": runs.RunViewSet,
    "releases": releases.ReleaseViewSet,
    "sources": releases.SourceViewSet,
}.items():
    router.register(f"{_STUDY_ROUTE}/{name}", viewset, name)
router.register(f"{_STUDY_ROUTE}/cases/<int:case>/figures", figures.FigureViewSet, "figures")
router.register(f"{_STUDY_ROUTE}/imports", import_records.ImportRecordViewSet, "import-records")
router.register(f"{_STUDY_ROUTE}/runs/<int:run>/results", runs.ResultViewSet, "results")
router.register(f"{_STUDY_ROUTE}/releases/<int:release>/publications", releases.PublicationViewSet, "publications")

# The split view serves its script separately, because the Content Security Policy blocks inline scripts.
reference_view = SpectacularSwaggerSplitView.as_view(
    url_name="api:openapi", template_name="pertinent/api/reference.html"
)
# Swagger UI's style sheet embeds its icons as data URLs.
allow_data_images = csp_override(settings.SECURE_CSP | {"img-src": [CSP.SELF, "data:"]})
v1_patterns = [
    *router.urls,
    path(f"{_STUDY_ROUTE}/report/", reports.ReportViewSet.as_view({"get": "report"}), name="report"),
    path(f"{_STUDY_ROUTE}/report/latex/", reports.ReportViewSet.as_view({"get": "latex"}), name="report-latex"),
    path(
        f"{_STUDY_ROUTE}/cohorts/<int:cohort>/panel-link/",
        panels.PanelLinkViewSet.as_view({"get": "retrieve", "post": "save", "delete": "destroy"}),
        name="panel-link-detail",
    ),
    *(
        path(f"{_STUDY_ROUTE}/{name}/", planning.PlanningViewSet.as_view({"get": name}), name=name)
        for name in ("plan", "power", "forecast")
    ),
    path("openapi.json", openapi.download_openapi_document, name="openapi"),
    path("docs/", require_safe(allow_data_images(reference_view)), name="docs"),
]

urlpatterns = [
    path("api/v1/", include((v1_patterns, "api"))),
    re_path("^api/", errors.api_not_found, name="unknown_api_address"),
    # For `reverse()` in API responses, and in the base template of the reference page.
    path("", include("pertinent.urls")),
]
