"""Rows that are added or removed in many short transactions, and appear or disappear in one."""

from typing import Any

from django.db import models

_HIDDEN_MARKS_SQL = "SELECT CASE WHEN is_committed THEN -id ELSE id END FROM annotation_changeset"


class Changeset(models.Model):
    """An import or undo in progress. The row is deleted after the rows that it hides."""

    study = models.ForeignKey("annotation.Study", models.CASCADE, related_name="changesets")
    is_committed = models.BooleanField(default=False)

    @property
    def addition_mark(self) -> int:
        """The `changeset_mark` of a row that is hidden until the commit."""
        return self.pk

    @property
    def removal_mark(self) -> int:
        """The `changeset_mark` of a row that is hidden from the commit on."""
        return -self.pk

    @property
    def hidden_mark(self) -> int:
        return self.removal_mark if self.is_committed else self.addition_mark


def build_visibility_sql(table_alias: str) -> str:
    """Return the condition that plain SQL needs for each `StagedModel` table that it does not reach by foreign key."""
    return _IsVisible.template % {"expressions": f"{table_alias}.changeset_mark"}


class _IsVisible(models.Func):
    template = f"(%(expressions)s IS NULL OR %(expressions)s NOT IN ({_HIDDEN_MARKS_SQL}))"
    output_field = models.BooleanField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        # For NOT IN, the planner would estimate that half of the rows are hidden. Without `+ 0`, it would use the
        # column's statistics, and estimate that all are if they have the mark of one import.
        template = f"(%(expressions)s IS NULL OR %(expressions)s + 0 <> ALL (ARRAY({_HIDDEN_MARKS_SQL})))"
        return self.as_sql(compiler, connection, template=template)


class VisibleManager[M: models.Model](models.Manager[M]):
    def get_queryset(self) -> models.QuerySet[M]:
        return super().get_queryset().filter(_IsVisible("changeset_mark"))


class StagedModel(models.Model):
    """`objects` and related managers omit hidden rows. Joins, such as `Count("readers")`, and constraints do not."""

    changeset_mark = models.IntegerField(
        null=True, editable=False, help_text="A mark of a `Changeset`. It has no effect once that is deleted."
    )

    objects = VisibleManager[Any]()
    including_hidden = models.Manager[Any]()

    class Meta:
        abstract = True


def build_mark_index(name: str) -> models.Index:
    return models.Index(name=name, fields=["changeset_mark"], condition=models.Q(changeset_mark__isnull=False))
