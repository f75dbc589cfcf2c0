"""A counterexample, replayed so that it can be told and scripted."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from .model import Move, World
from .network import Kind, Letter
from .participant_model import Deed


class Beat(NamedTuple):
    letter: Letter
    deed: Deed | None
    sent: list[Letter]
    # The deadlines that were armed when it happened.
    armed: list[str]
    # The network made it up: it has now arrived more often than it was sent.
    is_copy: bool
    text: str


@dataclass(frozen=True)
class Violation:
    rule: str
    detail: str
    beats: tuple[Beat, ...] = ()
    # Sent and yet to arrive at the end of it; and of those, the ones that must get lost.
    in_flight: tuple[Letter, ...] = ()
    lost: tuple[Letter, ...] = ()

    @property
    def events(self) -> list[str]:
        return [beat.letter.type for beat in self.beats]

    @property
    def story(self) -> list[str]:
        lost = [f"{letter.type} gets lost" for letter in self.lost]
        return [*(beat.text for beat in self.beats), *lost]

    def __str__(self) -> str:
        lines = [f"  {number}. {line}" for number, line in enumerate(self.story, 1)]
        return "\n".join([f"{self.rule}: {self.detail}", *lines])


def replay(world: World, rule: str, detail: str, moves: list[Move]) -> Violation:
    post, node, books, beats = world.post, 0, 0, []
    in_flight = Counter(post.open(world.first[2]))
    for bit, deed in moves:
        letter = post.letters[bit]
        armed = [deadline.type for deadline in post.open(world.saga.nodes[node].deadlines)]
        is_copy = letter.kind not in (Kind.DEADLINE, Kind.WORK) and not in_flight[letter]
        if deed is None:
            text = _tell_turn(world, node, bit, is_copy)
            node, sent, *_ = world.saga.turn(node, bit)
        else:
            text = _tell_deed(world, letter, deed, is_copy)
            choices = world.participants.choices(books, bit)
            books, sent, _ = next(choice for choice in choices if choice.deed is deed)
        in_flight -= Counter([letter])
        in_flight.update(post.open(sent))
        beats.append(Beat(letter, deed, list(post.open(sent)), armed, is_copy, text))
    sent_only = [one for one in in_flight if one.kind not in (Kind.INPUT, Kind.OPERATOR)]
    return Violation(rule, detail, tuple(beats), tuple(sent_only))


def _tell_turn(world: World, node: int, bit: int, is_copy: bool) -> str:
    letter, turn = world.post.letters[bit], world.saga.turn(node, bit)
    verb = "fires" if letter.kind is Kind.DEADLINE else "arrives again" if is_copy else "arrives"
    if turn.error:
        return f"{letter.type} {verb}: its handler raises"
    if not (instance := world.saga.nodes[turn.node].instance):
        return f"{letter.type} {verb} before the start, and waits"
    sent = [command.type for entry in turn.entries for command in entry.decision.commands]
    sends = f"sends {' and '.join(sent)}, and " if sent else ""
    verdict = turn.entries[0].decision.verdict
    return f"{letter.type} {verb} ({verdict}): the saga {sends}is {instance.standing.status}"


def _tell_deed(world: World, letter: Letter, deed: Deed, is_copy: bool) -> str:
    operation = world.participants.operations[letter.operation]
    participant = operation.participant
    if letter.kind is Kind.WORK:
        return f"{participant} comes to the end of {letter.type}, and {deed}"
    asked = {Kind.INQUIRY: operation.name, Kind.UNDO_INQUIRY: operation.undo}.get(letter.kind)
    what = f"the inquiry about {asked}" if asked else letter.type
    return f"{what} reaches {participant}{' again' if is_copy else ''}, which {deed}"
