"""A participant's answers, kept in a run's directory in place of a store that is not there."""

from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from ...services.api.participant import Participant
from ...services.runtime import queries
from ...services.runtime.books import narrowed
from ...services.storage import open_reader
from ...shared import Settings
from ...shared.jetstream.rpc import NoAnswer
from ...shared.questions import Question, validated
from ...shared.wire.messages import OperationId
from ..directory import LabDirectory

A = TypeVar("A")

_OUTBOX_ENTRIES_MAX = 1000


def save_answers(directory: LabDirectory, participant: Participant, settings: Settings) -> None:
    with open_reader(participant, settings) as reader:

        def answer(question: Question[A]) -> A:
            return queries.answer(participant, settings, reader, question)

        books = answer(queries.books())
        sagas = sorted({OperationId.parse(action).saga_id for action in books["operations"]})
        whole: tuple[Question[Any], ...] = (
            queries.activity(),
            queries.published(),
            queries.outbox(limit=_OUTBOX_ENTRIES_MAX),
        )
        answers = {question.name: answer(question) for question in whole}
        spans = {saga: answer(queries.spans(id=saga)) for saga in sagas}
    directory.save_ledger(participant.name, to_jsonable_python(books))
    directory.save_answers(participant.name, to_jsonable_python({**answers, "spans": spans}))


def saved_answer(directory: LabDirectory, name: str, question: Question[A]) -> A:
    """Raises `NoAnswer` if there is none."""
    if question.name == "books":
        if books := directory.saved_ledger(name):
            return validated(question.answer_type, narrowed(books, **question.arguments))
    elif question.name in (answers := directory.saved_answers(name) or {}):
        answer = answers[question.name]
        if question.name == "spans":
            answer = answer.get(question.arguments["id"], [])
        return validated(question.answer_type, answer)
    raise NoAnswer(f"{directory.path} has no store of {name}")
