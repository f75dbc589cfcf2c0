"""A workflow together with its parent, its children, and theirs."""

from contextlib import suppress
from dataclasses import dataclass, field

from ...coordinator.storage.queries.answers import Relative, SagaAddress
from ...shared.jetstream.rpc import NoAnswer
from ...shared.wire.messages import OperationId
from ..reading.view import LabView, SagaDetails
from .calls import calls_of


@dataclass(eq=False)
class Member:
    saga: SagaDetails
    parent: "Member | None" = None
    # The key of the parent's step that started it.
    key: str = ""

    @property
    def path(self) -> list[str]:
        """The keys that lead to it from the top of the family."""
        return [*self.parent.path, self.key] if self.parent else []


@dataclass
class Family:
    # Each parent comes before its children.
    members: list[Member] = field(default_factory=list)
    # The saga types that could not be asked.
    lacking: list[str] = field(default_factory=list)


def parent_of(saga: SagaDetails) -> Relative | None:
    return saga["workflow"]["parent"] if saga["workflow"] else None


def children_of(saga: SagaDetails) -> list[Relative]:
    calls = calls_of(saga)
    return [{**child, "key": call["key"]} for call in calls for child in call.get("children", ())]


async def load_family(view: LabView, saga: SagaDetails) -> Family:
    """A saga with no relatives is a family of one."""
    family, loaded = Family(), {(saga["type"], saga["id"]): saga}

    async def load(who: SagaAddress, round: int | None = None) -> SagaDetails | None:
        address = saga_type, saga_id = who["type"], who["id"]
        if address in loaded or saga_type in family.lacking:
            return loaded.get(address)
        with suppress(NoAnswer):
            if found := await view.saga(saga_type, saga_id, round):
                loaded[address] = found
            return loaded.get(address)
        family.lacking.append(saga_type)
        return None

    top = saga
    # A parent that is pruned, or reset to before this child, no longer leads back to it.
    while who := parent_of(top):
        parent = await load(who, OperationId("", "", who["key"]).round)
        if not (parent and _is_child(top, parent)):
            break
        top = parent
    family.members.append(Member(top))
    for member in family.members:
        for who in children_of(member.saga):
            if (child := await load(who)) and _is_child(child, member.saga):
                family.members.append(Member(child, member, who["key"]))
    return family


def _is_child(child: SagaDetails, parent: SagaDetails) -> bool:
    """Both must say so, since a client can start a saga under a child's id."""
    told = parent_of(child)
    if not told or (told["type"], told["id"]) != (parent["type"], parent["id"]):
        return False
    return any((c["type"], c["id"]) == (child["type"], child["id"]) for c in children_of(parent))
