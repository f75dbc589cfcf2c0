"""What the templates of a saga's page use, and the part of its address that says how to draw it."""

from collections.abc import Mapping

from ...shared.errors import SagalabError, suggest
from ..operations import wording
from ..operations.trace import Order


def order_asked(query: Mapping[str, str]) -> Order:
    asked, choices = query.get("order", Order.CAUSE.value), [order.value for order in Order]
    if asked not in choices:
        raise SagalabError(f"there is no order {asked!r}; {suggest(asked, choices)}")
    return Order(asked)


def drawing_query(unfolded: bool, order: str) -> str:
    """The end of the address of a saga's page, or of its saved page, that is drawn in this way."""
    parts = ["all" if unfolded else "", f"order={order}" if order != Order.CAUSE else ""]
    return f"?{'&'.join(filter(None, parts))}" if any(parts) else ""


GLOBALS = {
    "counted": wording.counted,
    "tallied": wording.tallied,
    "saga_name": wording.saga_name,
    "drawing_query": drawing_query,
}
