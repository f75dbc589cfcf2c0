"""Every subject, stream and bucket. All of them start with the namespace."""

from dataclasses import dataclass
from typing import NamedTuple


class Channel(NamedTuple):
    """A stream and its one subject."""

    stream: str
    subject: str
    is_queue: bool = True


@dataclass(frozen=True)
class Names:
    namespace: str

    def log(self, saga_type: str, partition: int = 0) -> Channel:
        subject = f"{self.namespace}.log.{saga_type}.{partition}"
        return Channel(self._numbered("log", saga_type, partition), subject, is_queue=False)

    def journal(self, saga_type: str, partition: int = 0) -> Channel:
        subject = f"{self.namespace}.journal.{saga_type}.{partition}"
        return Channel(self._numbered("journal", saga_type, partition), subject, is_queue=False)

    def live(self, saga_type: str) -> Channel:
        return self._channel("live", saga_type)

    def commands(self, participant: str) -> Channel:
        return self._channel("commands", participant)

    def inquiries(self, participant: str) -> Channel:
        return self._channel("inquiries", participant)

    def detour(self, participant: str) -> Channel:
        """In a lab, the queue through which messages pass to and from a participant that cannot
        inject faults itself.
        """
        return self._channel("detour", participant)

    def lease(self, saga_type: str, partition: int = 0) -> str:
        return self._numbered("lease", saga_type, partition)

    def snapshots(self, saga_type: str, partition: int = 0) -> str:
        return self._numbered("snapshots", saga_type, partition)

    @property
    def registry(self) -> str:
        return f"{self.namespace}_registry"

    def news(self, saga_type: str) -> str:
        """The subject on which a coordinator notifies clients of verdicts and of sagas that end."""
        return f"{self.namespace}.news.{saga_type}"

    @property
    def presence(self) -> str:
        return f"{self.namespace}.presence"

    def ask_saga(self, saga_type: str) -> str:
        return f"{self.namespace}.ask.saga.{saga_type}"

    def ask_partition(self, saga_type: str, partition: int) -> str:
        """For coordinators alone. Others put their questions to the saga type."""
        return f"{self.namespace}.ask.partition.{partition}.{saga_type}"

    def ask_participant(self, participant: str) -> str:
        return f"{self.namespace}.ask.participant.{participant}"

    def store(self, participant: str, identity: str) -> str:
        """The subject on which the processes that use this store answer, to show that they are
        alive.
        """
        return f"{self.namespace}.ask.store.{participant}.{identity}"

    def saga_type_at(self, subject: str) -> str | None:
        """The saga type whose log or live queue has this subject, if any."""
        _, kind, name, *_ = (*subject.split("."), "", "")
        return name if kind in ("log", "live") else None

    def _numbered(self, kind: str, saga_type: str, partition: int) -> str:
        """The number follows the kind, since a saga type's own name may end in one."""
        return f"{self.namespace}_{kind}{partition or ''}_{saga_type}"

    def _channel(self, kind: str, name: str) -> Channel:
        return Channel(f"{self.namespace}_{kind}_{name}", f"{self.namespace}.{kind}.{name}")
