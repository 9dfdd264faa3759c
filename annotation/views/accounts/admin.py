"""The Django admin site, for operators. It is read-only, except for actions that call a service."""

from collections.abc import Callable
from typing import Any

from allauth.account.decorators import reauthentication_required
from allauth.mfa.models import Authenticator
from django.contrib import admin, messages
from django.contrib.auth.decorators import login_required
from django.core.exceptions import PermissionDenied
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern

from annotation.domain.exceptions import InvalidInputError
from annotation.models import AuditEvent, Job, User
from annotation.services.accounts import administration, passwords
from annotation.services.monitoring.audit_messages import describe_audit_action, format_audit_value


def _filter_url_patterns(patterns: list[Any], *name_suffixes: str) -> list[Any]:
    return [
        pattern
        for pattern in patterns
        if not isinstance(pattern, URLPattern) or (pattern.name or "").endswith(name_suffixes)
    ]


class _OperatorSite(admin.AdminSite):
    site_header = site_title = "Pertinent"
    index_title = "Site administration"
    enable_nav_sidebar = False

    def has_permission(self, request: Any) -> bool:
        return request.user.is_authenticated and request.user.is_operator

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        wrapped_view = super().admin_view(view, cacheable)

        @login_required
        def require_operator(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
            if not self.has_permission(request):
                raise PermissionDenied
            return wrapped_view(request, *args, **kwargs)

        return require_operator

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        return super().each_context(request) | {"stopped_jobs": Job.objects.filter_stopped()}

    def get_urls(self) -> list[Any]:
        # Omit the admin's login view, which has neither rate limits nor TOTP.
        return _filter_url_patterns(super().get_urls(), "index", "jsi18n", "app_list")


site = _OperatorSite()
site.disable_action("delete_selected")


class ReadOnlyAdmin(admin.ModelAdmin):
    list_display_links = None
    list_per_page = 50

    def get_urls(self) -> list[Any]:
        return _filter_url_patterns(super().get_urls(), "changelist")

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return site.has_permission(request)

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_module_permission = has_view_permission
    has_change_permission = has_delete_permission = has_add_permission


def _build_confirmed_user_action(service: Callable[..., str | None], label: str, warning: str) -> Any:
    """Return an action that shows `warning` for confirmation, then calls `service` for each selected user."""

    def run_action(_: admin.ModelAdmin, request: HttpRequest, users: QuerySet[User]) -> HttpResponse | None:
        context = site.each_context(request) | {"title": label, "action": service.__name__}
        if "confirmed" not in request.POST:
            return TemplateResponse(
                request, "admin/account_action.html", context | {"warning": warning, "users": users}
            )
        links = {}
        for user in users:
            try:
                if link := service(user=user):
                    links[user.email] = link
                else:
                    messages.success(request, f"Done for {user.email}.")
            except InvalidInputError as error:
                messages.error(request, str(error))
        context |= {"links": links, "days": passwords.get_reset_link_expiry_days()}
        return TemplateResponse(request, "admin/account_action.html", context) if links else None

    run_action.__name__ = service.__name__
    return admin.action(run_action, description=label)


@admin.register(User, site=site)
class UserAdmin(ReadOnlyAdmin):
    list_display = ["email", "id", "is_active", "is_operator", "has_totp", "last_login", "password_mail_error"]
    list_filter = ["is_active", "is_operator", ("password_mail_error", admin.EmptyFieldListFilter)]
    search_fields = ["email"]
    ordering = ["email"]
    actions = [
        _build_confirmed_user_action(
            passwords.issue_reset_link, "Make a password link", "Whoever has the link can enter the account."
        ),
        _build_confirmed_user_action(
            administration.remove_totp, "Remove a lost authenticator", "Be sure that its owner is the one asking."
        ),
        _build_confirmed_user_action(
            administration.deactivate_user, "Deactivate", "They are signed out and lose their tokens. Their reads stay."
        ),
        _build_confirmed_user_action(administration.reactivate_user, "Reactivate", "They can sign in again."),
        _build_confirmed_user_action(
            administration.grant_operator_role, "Make operator", "They will run every study. This cannot be undone."
        ),
    ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return reauthentication_required(super().changelist_view)(request, {"title": "Accounts"})

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        return User.objects.annotate(has_authenticator=Exists(Authenticator.objects.filter(user=OuterRef("pk"))))

    @admin.display(boolean=True, description="Two-step sign-in")
    def has_totp(self, user: Any) -> bool:
        return user.has_authenticator


@admin.register(AuditEvent, site=site)
class SiteAuditEventAdmin(ReadOnlyAdmin):
    """Events without a study. A study's events are in its own audit log."""

    list_display = ["at", "describe_actor", "describe_action", "describe_details"]
    ordering = ["-pk"]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"title": "The site's audit log"})

    def get_queryset(self, request: HttpRequest) -> QuerySet[AuditEvent]:
        return AuditEvent.objects.filter(study=None)

    @admin.display(description="Who")
    def describe_actor(self, event: AuditEvent) -> str:
        return _get_user_email(event.actor_id) if event.actor_id else "A command, or someone signed out"

    @admin.display(description="What")
    def describe_action(self, event: AuditEvent) -> str:
        return describe_audit_action(event.action)

    @admin.display(description="About")
    def describe_details(self, event: AuditEvent) -> str:
        return ", ".join(
            _get_user_email(value) if kind == "user" else f"{format_audit_value(kind)} {format_audit_value(value)}"
            for kind, value in event.details.items()
        )


def _get_user_email(user_id: int) -> str:
    return User.objects.filter(pk=user_id).values_list("email", flat=True).first() or f"Erased account no. {user_id}"
