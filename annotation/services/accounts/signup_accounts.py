"""Accounts that were created through a panel link. Anybody can enter any address there."""

from django.db.models import Exists, OuterRef, QuerySet

from annotation.models import Membership, Reader, User


def _filter_users_limited_to(readers: QuerySet[Reader]) -> QuerySet[User]:
    """Return the active users with an unverified address, whose every membership is that of one of `readers`."""
    has_reader = Exists(readers.filter(user=OuterRef("user"), study=OuterRef("study")))
    other_memberships = Membership.objects.filter(~has_reader, user=OuterRef("pk"))
    users = User.objects.filter(address_proven=False, is_operator=False, is_active=True)
    return users.filter(Exists(readers.filter(user=OuterRef("pk"))), ~Exists(other_memberships))


def filter_signup_users() -> QuerySet[User]:
    return _filter_users_limited_to(Reader.objects.exclude(panel_link=None))


def filter_unapproved_users() -> QuerySet[User]:
    """Return the users of `filter_signup_users` whom no admin has approved. An invitation replaces such an account."""
    return _filter_users_limited_to(Reader.objects.filter(approval__in=Reader.UNAPPROVED))
