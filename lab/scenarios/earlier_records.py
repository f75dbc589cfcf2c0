"""Refuses a lab that would find another lab's records, or would not find its own."""

from collections.abc import Mapping
from contextlib import suppress

from nats.js.errors import NotFoundError

from ...services.runtime import queries as participant_queries
from ...shared import SagalabError
from ...shared.jetstream.broker import connect
from ...shared.jetstream.rpc import NoAnswer
from ..directory import LabDirectory, Manifest
from .fresh_database import in_postgres
from .spec import LabSpec


async def check_users_broker(spec: LabSpec, directory: LabDirectory) -> None:
    """Refuse a namespace that another lab has used: empty stores would replay its log and charge
    again.
    """
    async with connect(spec.settings) as broker:
        for saga_type in spec.saga_types:
            with suppress(NotFoundError):
                log = await broker.js.stream_info(broker.names.log(saga_type).stream)
                if log.state.last_seq and not directory.stores(saga_type):
                    raise SagalabError(
                        f"namespace {broker.names.namespace} holds another lab's records of "
                        f"{saga_type}: give this lab a --namespace of its own"
                    )


def check_database(spec: LabSpec, directory: LabDirectory) -> None:
    if not (manifest := directory.manifest()):
        _check_is_unused(spec)
    elif spec.persistent:
        _check_kind(spec, directory, manifest)
        _check_has_stores(spec, directory, manifest.postgres_stores)


def postgres_stores(spec: LabSpec) -> dict[str, str | None]:
    """By participant in PostgreSQL: the identity of its store, or None if it has none yet."""
    if not (participants := in_postgres(spec)):
        return {}
    from ...services.storage.postgres import databases

    return {one.name: databases.store_identity(one, spec.settings) for one in participants}


def _check_is_unused(spec: LabSpec) -> None:
    """Saga ids repeat, so this lab would get the other lab's outcomes."""
    for participant in in_postgres(spec):
        # Either it has no tables yet, or the participant will report the problem when it starts.
        with suppress(NoAnswer):
            found = participant_queries.run(
                participant, spec.settings, participant_queries.activity()
            )
            if found["last_reply"]:
                raise SagalabError(
                    f"the database holds another lab's records of {participant.name}: "
                    "use an empty one"
                )


def _check_kind(spec: LabSpec, directory: LabDirectory, manifest: Manifest) -> None:
    """Sagas must not resume with a participant that has forgotten all of their outcomes."""
    was_postgres = bool(directory.settings().database_url)
    if was_postgres == bool(spec.settings.database_url):
        return
    for name in manifest.participants:
        participant = spec.app.participants.get(name)
        if participant and participant.postgres is not None:
            kind, remedy = ("PostgreSQL", "set") if was_postgres else ("SQLite", "leave out")
            raise SagalabError(
                f"in the lab in {directory.path}, {name} has its records in {kind}: "
                f"{remedy} database_url, or use another --dir"
            )


def _check_has_stores(
    spec: LabSpec, directory: LabDirectory, known: Mapping[str, str | None]
) -> None:
    """The URL would not tell, since a database can be moved, or dropped and made anew."""
    for name, identity in postgres_stores(spec).items():
        if known.get(name) not in (None, identity):
            raise SagalabError(
                f"this database does not have the records of {name} from the lab in "
                f"{directory.path}: give the database_url that it ran on, or use another --dir"
            )
