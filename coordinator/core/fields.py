"""The fields of the class that the user writes. This is where the engine meets pydantic."""

from typing import TYPE_CHECKING, Any

from ...shared.wire.data import to_state
from .state import FIELDS, Changes

if TYPE_CHECKING:
    from .saga import Saga


class Fields:
    """Each record gets a new object, so nothing that is not stored can outlive the record."""

    def __init__(self, saga: "type[Saga]", saga_id: str, text: str, version: int) -> None:
        self.saga = saga
        self.saga_id = saga_id
        self._text = text
        self._version = version
        self._object: Saga | None = None

    @classmethod
    def of_new(cls, created: "Saga", saga_id: str) -> "Fields":
        fields = cls(type(created), saga_id, "", created.definition.version)
        fields._object = created
        return fields

    def read(self) -> Any:
        """This record's object. Whatever is done to it is stored."""
        if self._object is None:
            self._object = self.copy()
        return self._object

    def begin_anew(self, request: Any) -> None:
        self._object = self.saga.create(request)

    def copy(self) -> Any:
        """An object of its own, as it was stored."""
        return self.saga.restore(self.saga_id, self._text, self._version)

    def write(self, changes: Changes) -> None:
        """Raises `ValueRefused` for a value that would not be read back as it is."""
        if self._object is not None:
            self._text = changes[FIELDS] = to_state(self._object)
            self._object, self._version = None, self.saga.definition.version
