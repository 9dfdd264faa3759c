"""Data migrations, on the test database of either vendor."""

from importlib import import_module

from django.apps import apps
from django.contrib.auth import get_user
from django.core.cache import cache
from django.db import connection
from django.utils import timezone

from tests.support.factories import add_member

migration = import_module("annotation.migrations.0009_session_backend_and_cache_entries")


def test_session_with_former_backend_path_stays_signed_in(study, client):
    user = add_member(study, "admin")
    client.force_login(user, backend="former_package.Backend")
    assert not get_user(client).is_authenticated
    migration.update_session_backends(apps, connection.schema_editor())
    assert get_user(client) == user


def test_cache_migration_keeps_embeddings_and_their_request(transactional_db, study):
    requested_at = timezone.now()
    deleted_keys = [f"report:{study.pk}:figures", f"readers:{study.pk}:1.0", f"identifiers:{study.pk}:1.0:a"]
    embeddings_key, request_key = (f"report:{study.pk}:{name}" for name in ("a/model", "embeddings-asked"))
    cache.set_many(dict.fromkeys([*deleted_keys, embeddings_key, request_key], requested_at))
    with connection.schema_editor() as editor:
        migration.move_embedding_requests(apps, editor)
        migration.delete_pickled_classes(apps, editor)
    study.refresh_from_db()
    assert study.embeddings_requested_at == requested_at
    assert list(cache.get_many([*deleted_keys, embeddings_key, request_key])) == [embeddings_key]
    cache.clear()
