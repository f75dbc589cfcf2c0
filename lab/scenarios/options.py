"""Checks the names in `[options]` and `--option` against those that participants declare."""

from collections.abc import Iterable

from ...shared.errors import SagalabError, suggest
from ...shared.values import Json
from ..app import App


class OptionNames:
    def __init__(self, app: App, participants: Iterable[str], external: Iterable[str]) -> None:
        self._declared = {name for one in app.participants.values() for name in one.options or ()}
        own = {name: app.participants.get(name) for name in participants}
        # These have not said which options they read, so they may read any.
        self._silent = sorted(
            {*external, *(n for n, p in own.items() if not p or p.options is None)}
        )

    def spelled(self, options: Json) -> Json:
        """A scenario's options under their declared names, since keys may be typed in any case.

        An option is refused only if it is certain that no participant reads it.
        """
        if self._silent:
            return options
        by_lower_case = {name.lower(): name for name in self._declared}
        spelled = {}
        for key, value in options.items():
            name = key if key in self._declared else by_lower_case.get(key.lower())
            if name is None:
                raise SagalabError(f"options: unknown key {key!r}; {suggest(key, self._declared)}")
            if name in spelled:
                raise SagalabError(f"options: {key!r} is given twice, in different case")
            spelled[name] = value
        return spelled

    def doubts(self, names: Iterable[str]) -> list[str]:
        """A sentence for each name that no participant declares."""
        return [self._doubt(name) for name in names if name not in self._declared]

    def _doubt(self, name: str) -> str:
        if not self._silent:
            return f"no participant reads an option {name!r}; {suggest(name, self._declared)}"
        return (
            f"no participant declares an option {name!r}, so it has no effect unless "
            f"{' or '.join(self._silent)} reads it"
        )
