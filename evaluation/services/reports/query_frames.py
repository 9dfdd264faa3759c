"""Reading querysets into data frames, without keeping a Python object per value."""

from typing import Any

import pandas as pd
from django.db.models import Expression, Func, IntegerField, QuerySet, TextField
from django.db.models.functions import Cast

from evaluation.statistics.list_frames import BATCH_SIZE, build_typed_frame


class JSONArrayLength(Func):
    function = "json_array_length"
    output_field = IntegerField()

    def as_postgresql(self, compiler: Any, connection: Any, **context: Any) -> Any:
        return self.as_sql(compiler, connection, function="jsonb_array_length", **context)


def select_json_text(field: str) -> Cast:
    """Select a JSON field undecoded, for `iter_json_values`. Django's decoding by row is several times slower.

    Load it with dtype `object`, which avoids a copy to Arrow and back.
    """
    return Cast(field, TextField())


def load_frame(queryset: QuerySet[Any], /, **columns: tuple[str | Expression, type]) -> pd.DataFrame:
    """Load `columns`, each of which is a field or expression with its dtype."""
    rows = queryset.values_list(*(source for source, _ in columns.values())).iterator(BATCH_SIZE)
    return build_typed_frame(rows, **{name: dtype for name, (_, dtype) in columns.items()})
