"""The form that adds a fault: each kind's fields, and what the words in them stand for."""

from typing import NamedTuple

from ...shared.faults.rules import BUCKETS, KEYS, POINTS, SIMULATED_FAULTS, Rule
from ..faults.vocabulary import FOLLOWER, Vocabulary
from ..reading.view import LabView

# What an empty field stands for. The form shows these words, so typing one means the same.
_WHEN_EMPTY = {
    "on": "any",
    "saga": "any",
    "until": "by hand",
    "until_saga": "its own",
    "times": "no limit",
    "back": "all",
    "point": "none",
    "at": "now",
    "jitter": "none",
    "copies": "one",
    "ids": "new",
    "probability": "always",
}
_FOR_WHEN_EMPTY = {
    **dict.fromkeys(("crash", "wipe", "restore"), "restart at once"),
    **dict.fromkeys(("pause", "partition", "fail-disk", "fill"), "until released"),
}
_FIRST = ("process", "point", "on", "stream", "bucket", "type", "by", "jitter", "p50", "p99")
_CHOICES = {
    "process": "processes",
    "point": "points",
    "on": "messages",
    "until": "messages",
    "stream": "streams",
    "bucket": "buckets",
    "type": "types",
}
_CHOICES_FOR_ON = {
    **dict.fromkeys(("decline", "slow"), "commands"),
    **dict.fromkeys(("raise", "hang"), "handled"),
    "contradict": "outcomes",
    "repartition": "types",
}
# A required field is filled with the first of these that it can take.
_SUGGESTIONS = ("payment.succeeded", "charge", "payment")


class Field(NamedTuple):
    key: str
    is_required: bool
    value: str
    placeholder: str
    # The name of its list in `FaultForm.choices`, if it has one.
    choices: str


class FaultForm(NamedTuple):
    kinds: dict[str, list[Field]]
    choices: dict[str, list[str]]


def fault_form(view: LabView) -> FaultForm:
    types = [name for name in view.saga_types if name in view.app.sagas]
    words = Vocabulary(view.app, types, view.directory.processes() or view.participants)
    followers = {FOLLOWER} if view.manifest and view.manifest.has_followers else set()
    nodes = {name for name in words.processes if name.startswith("coordinator")}
    choices = {
        "processes": sorted(words.processes),
        "nodes": sorted(nodes | followers),
        "points": [*POINTS],
        "messages": sorted(words.messages),
        "commands": sorted(words.commands),
        "outcomes": sorted(words.outcomes),
        "handled": sorted(words.handled),
        "types": sorted(words.saga_types),
        "streams": sorted(words.streams),
        "buckets": [*BUCKETS],
    }
    kinds = {}
    for do, (needs, takes) in KEYS.items():
        if do in SIMULATED_FAULTS:
            continue
        keys = dict.fromkeys([*_FIRST, *sorted(needs), *sorted(takes)])
        kinds[do] = [_field(do, key, choices, view) for key in keys if key in needs | takes]
    return FaultForm(kinds, choices)


def _field(do: str, key: str, choices: dict[str, list[str]], view: LabView) -> Field:
    listed = _CHOICES.get(key, "")
    if key == "on":
        listed = _CHOICES_FOR_ON.get(do, listed)
    elif do in ("wipe", "restore") and key == "process":
        listed = "nodes"
    if key in KEYS[do][0]:
        suggested = (name for name in _SUGGESTIONS if name in choices.get(listed, ()))
        return Field(key, True, next(suggested, ""), "", listed)
    value = "3s" if key == "by" and do in ("delay", "slow") else ""
    placeholder = view.saga_types[0] if key == "type" else _when_empty(do, key)
    return Field(key, False, value, placeholder, listed)


def _when_empty(do: str, key: str) -> str:
    if key == "for":
        return _FOR_WHEN_EMPTY.get(do, "until cleared")
    return "once" if do in ("crash", "pause") and key == "times" else _WHEN_EMPTY.get(key, "")


def rule_of(fields: dict[str, str]) -> Rule:
    do = fields.get("do", "").lower()
    given = {key: text for key, text in fields.items() if text.lower() != _when_empty(do, key)}
    needs, _ = KEYS.get(do, ((), ()))
    if "on" in needs and "on" in fields:
        given.setdefault("on", "*")
    return Rule.model_validate(given)
