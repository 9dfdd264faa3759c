"""Records of each kind of import, and a dump of the rows that an undo must restore."""

from django.apps import apps

from tests.annotation.services.imports.records import build_case_record

_UNRESTORED_MODELS = {"AuditEvent", "Import", "Job"}
_UNRESTORED_FIELDS = {"revision", "finished_at", "changeset_mark", "policy_change_count"}


def build_cases(*case_ids, **fields):
    return [build_case_record(id=name, text=f"Case {name} has a fever. It is May.", **fields) for name in case_ids]


def build_reads(*case_ids, readers=("r1", "r2", "r3"), labels=("high", "irrelevant"), **fields):
    read = {"answer": "B", "labels": list(labels), **fields}
    return [read | {"case_id": case_id, "reader": reader} for case_id in case_ids for reader in readers]


def build_result(case_id="a", **fields):
    return {"model": "m", "case_id": case_id, **fields}


def dump_rows():
    models = [model for app in ("annotation", "evaluation") for model in apps.get_app_config(app).get_models()]
    return {
        model.__name__: [
            {name: value for name, value in row.items() if name not in _UNRESTORED_FIELDS}
            for row in model._base_manager.order_by("pk").values()
        ]
        for model in models
        if model.__name__ not in _UNRESTORED_MODELS
    }
