import os
from contextlib import suppress
from datetime import UTC

import django
from depot import STORE, Slip, directory
from django.conf import settings
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction

from sagalab.services import Effect, Participant, Refused

from . import DEADLOCK, is_first_try

# Django's own connection leads nowhere, so whatever works has used the participant's.
engine = "postgresql" if os.environ.get("SAGALAB_DATABASE_URL") else "sqlite3"
settings.configure(
    DATABASES={"default": {"ENGINE": f"django.db.backends.{engine}", "NAME": "/no/such"}},
    INSTALLED_APPS=["orm_depot"],
    DEFAULT_AUTO_FIELD="django.db.models.AutoField",
    TIME_ZONE="Asia/Tokyo",
)
django.setup()
from .models import Entry  # noqa: E402

depot = Participant("depot", postgres=[], orm="django")
depot.resource(directory)
app = [depot]


@depot.setup
def migrate(tx, settings):
    call_command("migrate", verbosity=0)
    Entry.objects.get_or_create(label="taken")


@depot.action(STORE)
def store(order, call):
    entry = Entry.objects.create(operation_id=call.operation_id, kind="store", details={"a": [1]})
    transaction.on_commit((call.resource / f"committed-{call.saga_id}").touch)
    match order.how:
        case "raise":
            raise RuntimeError("a bug")
        case "commit":
            transaction.commit()
        case "dangle":
            Entry.objects.create(follows_id=10**6)
        case "deadlock" if is_first_try(call):
            connection.cursor().execute(DEADLOCK)
        case "nested":
            with suppress(IntegrityError), transaction.atomic():
                Entry.objects.create(label="taken")
        case "swallow" | "refuse":
            with suppress(IntegrityError):
                Entry.objects.create(label="taken")
            return Refused("taken") if order.how == "refuse" else Slip(number=0)
    connection.close()
    (found,) = Entry.objects.filter(pk=entry.pk, made__year__gt=2000, details__a__0=1).iterator()
    assert (found.details, found.made, found.made.tzinfo) == ({"a": [1]}, entry.made, UTC)
    return Slip(number=found.pk)


@depot.undo(STORE)
def unstore(order, slip, call):
    Entry.objects.create(operation_id=call.operation_id, kind="unstore", follows_id=slip.number)


@depot.ledger
def entries(view):
    for entry in Entry.objects.exclude(kind="").iterator():
        yield Effect(entry.operation_id, entry.kind)
