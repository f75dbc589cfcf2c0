"""The sagas that the holder keeps in memory between records, with their suspended functions."""

from collections.abc import Collection, Mapping

from ...shared.host import lowered, this_host
from ..core.state import SagaState

_SAGAS_MAX = 2048
# Of their parts as text. In memory they take about eight times that.
_LENGTH_MAX = 16_000_000
# A saga that has ended seldom gets another record. It stays only if reading it again takes long.
_ENDED_PARTS_MIN = 50


class SagaCache:
    """It only saves work, since a saga that is read from the store decides the same.

    Deciding changes a saga in place. So a batch takes its sagas out, and they come back only once
    it has been committed. Whatever fails in between leaves nothing here that the store lacks.
    """

    def __init__(self) -> None:
        # Least recently used first, each with its length when it came.
        self._sagas: dict[str, tuple[SagaState, int]] = {}
        self._length = 0

    def take(self, ids: Collection[str]) -> dict[str, SagaState]:
        return {saga: self._remove(saga) for saga in ids if saga in self._sagas}

    def put(self, committed: Mapping[str, SagaState]) -> None:
        host = this_host()
        for saga, state in committed.items():
            has_ended = state.instance is None or state.instance.ended
            if (has_ended and len(state.parts) < _ENDED_PARTS_MIN) or host.forgets():
                _close(state)
            else:
                state.earlier.clear()
                self._sagas[saga] = state, state.length
                self._length += state.length
        while len(self._sagas) > (lowered(_SAGAS_MAX) if self._length <= _LENGTH_MAX else 1):
            _close(self._remove(next(iter(self._sagas))))

    def _remove(self, saga: str) -> SagaState:
        state, length = self._sagas.pop(saga)
        self._length -= length
        return state


def _close(state: SagaState) -> None:
    if state.engine:
        state.engine.close()
