"""Which leases should move, so that they spread evenly. Every node works out the same moves."""

from collections.abc import Sequence

from .peers import Presence


def moves(nodes: Sequence[Presence], leases: Sequence[str], *, alone: bool) -> dict[str, Presence]:
    """For each lease that should move, the node that should get it.

    `alone`: only these leases count as a node's load, as for the partitions of one type.
    """
    by_id = {node.id: node for node in nodes}
    held = {id: [name for name in node.held if name in leases] for id, node in by_id.items()}
    if sorted(name for names in held.values() for name in names) != sorted(leases):
        return {}  # One is changing hands, so the loads are not known.
    others = {id: len(node.held) - len(held[id]) for id, node in by_id.items()}
    load = {id: len(names) + (0 if alone else others[id]) for id, names in held.items()}
    planned: dict[str, Presence] = {}
    while True:
        ranked = sorted(by_id, key=lambda id: (load[id], others[id], id))
        options = (
            (giver, taker, name)
            for giver in reversed(ranked)
            for taker in ranked
            if load[taker] + 2 <= load[giver]
            for name in _takeable(by_id[taker], held[giver])
        )
        if not (option := next(options, None)):
            return planned
        giver, taker, name = option
        held[giver].remove(name)
        load[giver] -= 1
        load[taker] += 1
        planned[name] = by_id[taker]


def _takeable(node: Presence, leases: Sequence[str]) -> list[str]:
    """First those for which its store is up to date."""
    able = [n for n in reversed(leases) if n in node.duties and node.duties[n].can_get_ready]
    return sorted(able, key=lambda name: not node.duties[name].is_ready)
