"""The saga classes that have to run together."""

from collections.abc import Sequence

from ...shared.errors import SagalabError
from .saga import Saga


def with_children(sagas: Sequence[type[Saga]]) -> list[type[Saga]]:
    """These sagas and every workflow that they can start, since a parent cannot end without it."""
    found = list(sagas)
    for parent in found:  # The list grows, which brings in the children's children.
        for saga_type, child in parent.definition.children.items():
            namesake = next((one for one in found if one.definition.type == saga_type), None)
            if namesake is None:
                found.append(child)
            elif not issubclass(namesake, child):
                raise SagalabError(
                    f"two sagas have the type {saga_type!r}: {namesake.__name__}, and "
                    f"{child.__name__}, which is a child of {parent.__name__}"
                )
    return found
