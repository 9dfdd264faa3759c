"""Remove the dependence of stored sessions and cache entries on import paths."""

import base64
import pickle
from typing import Any

from django.conf import settings
from django.contrib.auth import BACKEND_SESSION_KEY
from django.contrib.sessions.backends.db import SessionStore
from django.db import migrations, models

# These entries are pickled project classes, which fail to load once the class has moved.
# Cached embeddings are plain bytes, and are kept.
PICKLED_CLASS_KEY_PATTERNS = (
    ":1:identifiers:%",
    ":1:readers:%",
    ":1:report:%:all-fits",
    ":1:report:%:distances",
    ":1:report:%:figures",
    ":1:report:%:quick-fits",
)


def update_session_backends(apps: Any, schema_editor: Any) -> None:
    """Django signs a user out if their session names a backend that is not in `AUTHENTICATION_BACKENDS`."""
    connection, store = schema_editor.connection, SessionStore()
    if "django_session" not in connection.introspection.table_names():
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT session_key, session_data FROM django_session")
        for key, encoded in cursor.fetchall():
            # A session with an invalid signature decodes as empty, and is left unchanged.
            if BACKEND_SESSION_KEY in (session := store.decode(encoded)):
                session[BACKEND_SESSION_KEY] = settings.AUTHENTICATION_BACKENDS[0]
                cursor.execute(
                    "UPDATE django_session SET session_data = %s WHERE session_key = %s", [store.encode(session), key]
                )


def move_embedding_requests(apps: Any, schema_editor: Any) -> None:
    """Copy each study's `embeddings-asked` cache entry, a pickled `datetime`, to its column."""
    studies = apps.get_model("annotation", "Study").objects.using(schema_editor.connection.alias)
    with schema_editor.connection.cursor() as cursor:
        for study_id in list(studies.values_list("pk", flat=True)):
            key = f":1:report:{study_id}:embeddings-asked"
            cursor.execute("DELETE FROM cache WHERE cache_key = %s RETURNING value", [key])
            for (value,) in cursor.fetchall():
                requested_at = pickle.loads(base64.b64decode(value))
                studies.filter(pk=study_id).update(embeddings_requested_at=requested_at)


def delete_pickled_classes(apps: Any, schema_editor: Any) -> None:
    for pattern in PICKLED_CLASS_KEY_PATTERNS:
        schema_editor.execute("DELETE FROM cache WHERE cache_key LIKE %s", [pattern])


class Migration(migrations.Migration):
    dependencies = [("annotation", "0008_job_task_names")]

    operations = [
        migrations.AddField(
            model_name="study",
            name="embeddings_requested_at",
            field=models.DateTimeField(blank=True, help_text="If set, reports include sentence embeddings.", null=True),
        ),
        migrations.RunPython(update_session_backends, migrations.RunPython.noop),
        migrations.RunPython(move_embedding_requests, migrations.RunPython.noop),
        migrations.RunPython(delete_pickled_classes, migrations.RunPython.noop),
    ]
