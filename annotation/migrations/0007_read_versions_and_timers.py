from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("annotation", "0006_revoked_invitations_and_account_states")]

    operations = [
        migrations.AddField(
            model_name="read",
            name="awaits_submit",
            field=models.BooleanField(
                default=False, help_text="True from the start of labelling until the reader is notified of its end."
            ),
        ),
        migrations.AddField(
            model_name="read",
            name="edit_versions",
            field=models.JSONField(default=dict, help_text="Version of the latest edit, by form field."),
        ),
        migrations.AddField(
            model_name="read",
            name="timers",
            field=models.JSONField(default=dict, help_text="Active seconds, by phase and timer start."),
        ),
    ]
