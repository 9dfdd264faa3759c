from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from pertinent.operations.schema import migrate_database


def describe_schema():
    """Describe columns, constraints and other objects, without their order and the constraints' generated names."""
    schema = {"migrations": sorted(MigrationRecorder(connection).applied_migrations())}
    with connection.cursor() as cursor:
        # Django's own migration gives this unused table another type of ID than its model does.
        for table in set(connection.introspection.table_names(include_views=True)) - {"auth_group_permissions"}:
            columns = connection.introspection.get_table_description(cursor, table)
            constraints = connection.introspection.get_constraints(cursor, table)
            schema[table] = sorted(map(repr, [*columns, *constraints.values()]))
        if connection.vendor == "sqlite":
            cursor.execute("SELECT name FROM sqlite_master WHERE type = 'trigger' ORDER BY name")
            schema["triggers"] = cursor.fetchall()
    return schema


def test_new_database_has_same_schema_as_migrated_one(transactional_db):
    expected_schema = describe_schema()
    with connection.schema_editor() as editor:
        for table in connection.introspection.table_names():
            editor.execute(editor.sql_delete_table % {"table": table})
    migrate_database(connection.alias)
    assert describe_schema() == expected_schema
