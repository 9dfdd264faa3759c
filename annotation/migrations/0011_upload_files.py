import os
from typing import Any
from uuid import uuid4

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import migrations, models


def move_chunks_to_files(apps: Any, schema_editor: Any) -> None:
    uploads = apps.get_model("annotation", "Upload").objects.using(schema_editor.connection.alias)
    for upload in uploads.exclude(state="saved"):
        name = default_storage.save(uuid4().hex, ContentFile(b""))
        with default_storage.open(name, "wb") as file:
            for chunk_id in upload.chunks.order_by("pk").values_list("pk", flat=True):
                file.write(upload.chunks.get(pk=chunk_id).content)
            # The chunks are dropped when this transaction commits.
            file.flush()
            os.fsync(file.fileno())
        uploads.filter(pk=upload.pk).update(file=name)


class Migration(migrations.Migration):
    dependencies = [("annotation", "0010_closed_offers_and_filled_slots")]

    operations = [
        migrations.AddField(model_name="upload", name="file", field=models.FileField(blank=True, upload_to="")),
        migrations.RunPython(move_chunks_to_files, migrations.RunPython.noop),
        migrations.DeleteModel(name="UploadChunk"),
    ]
