"""Apps that save a contact as the tenant "us". See libraries_test.go for the line protocol.

An app returns its calls, a way to run one for a tenant, and the names of its library's errors.
The lines between "shown" and "end" are those of docs/orms.md. Every app has one connection.
"""

import sys
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from urllib.parse import quote, urlparse

name, url = sys.argv[1], urlparse(sys.argv[2])
postgres = url.scheme == "postgres"
login = dict(host=url.hostname, port=url.port, user=url.username, password=url.password, database=url.path[1:])


def forged(row):
    return {**row, "org_id": "them"}


def note_of(row):
    return {"contact_id": 2, "slug": row["email"], "title": "new"}


def django_app():
    import django
    import pymysql
    from django.conf import settings

    # conda-forge's mysqlclient has no mysql_native_password, which MariaDB asks for.
    pymysql.version_info = (2, 2, 8, "final", 0)
    pymysql.install_as_MySQLdb()
    engine = "django.db.backends." + ("postgresql" if postgres else "mysql")
    database = {key.upper(): value for key, value in login.items() if key != "database"}
    settings.configure(DATABASES={"default": {"ENGINE": engine, "NAME": login["database"], **database}})
    django.setup()
    from django.db import IntegrityError, connection, models

    # shown django
    def as_tenant(tenant):
        def add_comment(execute, sql, params, many, context):
            comment = f" /*tenant='{quote(tenant, safe='')}'*/"
            if params is not None:  # The driver then takes % for a placeholder.
                comment = comment.replace("%", "%%")
            return execute(sql + comment, params, many, context)

        return connection.execute_wrapper(add_comment)
    # end

    class Contact(models.Model):
        org_id, email, title = models.TextField(), models.TextField(), models.TextField()

        class Meta:
            app_label, db_table = "app", "contacts"

    class Note(models.Model):
        contact_id, slug, title = models.IntegerField(), models.TextField(), models.TextField()

        class Meta:
            app_label, db_table = "app", "notes"

    def merge(rows, key, fields):
        target = {"unique_fields": [key]} if postgres else {}
        return [row.pk for row in type(rows[0]).objects.bulk_create(rows, update_conflicts=True, update_fields=fields, **target)]

    return as_tenant, {IntegrityError: "duplicate", Contact.NotUpdated: "missing"}, {
        "upsert": lambda _, row: merge([Contact(**row), Contact(**{**row, "email": "second"})], "email", ["org_id", "title"]),
        "ignore": lambda _, row: len(Contact.objects.bulk_create([Contact(**row)], ignore_conflicts=True)),
        "save": lambda id, row: Contact(id=id, **row).save(),
        "load_and_save": lambda id, row: Contact.objects.update_or_create(id=id, defaults=row)[1],
        "update": lambda id, _: Contact.objects.filter(id=id).update(title="new"),
        "child": lambda _, row: merge([Note(**note_of(row))], "slug", ["title"]),
        "forged": lambda _, row: Contact.objects.create(**forged(row)).pk,
    }


def sqlalchemy_app():
    import sqlalchemy as sa
    from sqlalchemy import orm
    from sqlalchemy.dialects import mysql, postgresql

    driver = "postgresql+psycopg" if postgres else "mysql+pymysql"
    engine = sa.create_engine(url._replace(scheme=driver).geturl(), pool_size=1, max_overflow=0)

    # shown sqlalchemy
    current = ContextVar("tenant", default="")

    @sa.event.listens_for(engine, "begin")
    def set_tenant(connection):  # Every transaction replaces the last request's tenant.
        sql = "SELECT set_config('app.tenant', %s, true)" if postgres else "SET @tenant = %s"
        connection.exec_driver_sql(sql, (current.get(),))

    @contextmanager
    def as_tenant(tenant):
        token = current.set(tenant)
        try:
            yield
        finally:
            current.reset(token)
    # end

    class Base(orm.DeclarativeBase):
        pass

    class Contact(Base):
        __tablename__ = "contacts"
        id = sa.Column(sa.Integer, primary_key=True)
        org_id, email, title = sa.Column(sa.String), sa.Column(sa.String), sa.Column(sa.String)

    class Note(Base):
        __tablename__ = "notes"
        id = sa.Column(sa.Integer, primary_key=True)
        contact_id, slug, title = sa.Column(sa.Integer), sa.Column(sa.String), sa.Column(sa.String)

    def execute(statement):
        with engine.begin() as connection:
            result = connection.execute(statement)
            return result.rowcount, result.inserted_primary_key

    def upsert(model, key, row):
        if postgres:
            insert = postgresql.insert(model).values(row)
            return execute(insert.on_conflict_do_update(index_elements=[key], set_={c: insert.excluded[c] for c in row}))
        insert = mysql.insert(model).values(row)
        return execute(insert.on_duplicate_key_update({c: insert.inserted[c] for c in row}))

    def ignore(_, row):
        if postgres:
            return execute(postgresql.insert(Contact).values(row).on_conflict_do_nothing())
        return execute(sa.insert(Contact).values(row).prefix_with("IGNORE"))

    def merge(id, row):
        with orm.Session(engine) as session, session.begin():
            return session.merge(Contact(id=id, **row)).id

    def update(id, _):
        with orm.Session(engine) as session, session.begin():
            contact = session.get(Contact, id)
            if contact:
                contact.title = "new"

    return as_tenant, {sa.exc.IntegrityError: "duplicate", orm.exc.StaleDataError: "missing"}, {
        "upsert": lambda _, row: upsert(Contact, "email", row),
        "ignore": ignore,
        "load_and_save": merge,
        "update": update,
        "child": lambda _, row: upsert(Note, "slug", note_of(row)),
        "forged": lambda _, row: execute(sa.insert(Contact).values(forged(row))),
    }


def pymysql_app():
    import pymysql

    cursor = pymysql.connect(**login, autocommit=True).cursor()

    # shown pymysql
    @contextmanager
    def as_tenant(tenant):
        cursor.execute("SET @tenant = %s", [tenant])
        try:
            yield
        finally:
            cursor.execute("SET @tenant = NULL")
    # end

    def many(sql):
        return lambda _, row: (cursor.executemany(sql, [row, {**row, "email": "second"}]), cursor.lastrowid)

    into = " INTO contacts (org_id, email, title) VALUES (%(org_id)s, %(email)s, %(title)s)"
    return as_tenant, {pymysql.IntegrityError: "duplicate"}, {
        "upsert": many("INSERT" + into + " ON DUPLICATE KEY UPDATE title = VALUES(title)"),
        "replace": many("REPLACE" + into),
        "update": lambda id, _: cursor.execute("UPDATE contacts SET title = 'new' WHERE id = %s", [id]),
    }


as_tenant, error_names, calls = globals()[name + "_app"]()


def answer(request):
    call, id, email, tenant = request.split(" ")
    try:
        with as_tenant(tenant) if tenant else nullcontext():
            return f"ok {calls[call](int(id), {'org_id': 'us', 'email': email, 'title': 'new'})}"
    except Exception as error:
        return next((word for kind, word in error_names.items() if isinstance(error, kind)), f"error {error!r}")


for line in sys.stdin:
    print(*map(answer, line.rstrip("\n").split("\t")), sep="\t", flush=True)
