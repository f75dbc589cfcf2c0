"""docs/schemas is generated from the models: run this file with `python` to write it anew."""

import json
import re
from pathlib import Path

from sagalab.shared import Failure, Nothing
from sagalab.shared.contracts.purchase import CHARGE, RESERVE
from sagalab.shared.wire.envelope import Envelope
from sagalab.shared.wire.messages import (
    FORGET,
    INQUIRE,
    OPERATION_REJECTED,
    AbandonInquiry,
    ActionUndone,
    Forget,
    Inquiry,
    NothingToUndo,
    ResultWithheld,
    StillTrying,
    UndoInquiry,
)

DOCS = Path(__file__).parents[3] / "docs"


def schemas():
    models = {"envelope": Envelope, INQUIRE: Inquiry, OPERATION_REJECTED: Failure}
    models |= {"inquire.compensation": UndoInquiry, "pending.withheld": ResultWithheld}
    models |= {"pending.undone": ActionUndone, "pending.error": StillTrying}
    models |= {"confirmed.nothing": NothingToUndo, "inquire.abandon": AbandonInquiry}
    models |= {FORGET: Forget}
    for operation in (RESERVE, CHARGE):
        models |= {operation.name: operation.command, operation.undo: Nothing}
        models |= {reply.message_type: reply.model for reply in operation.replies}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.json": dialect | model.model_json_schema() | {"title": name}
        for name, model in models.items()
    }


def test_the_published_schemas_are_those_of_the_models():
    published = {path.name: json.loads(path.read_text()) for path in DOCS.glob("schemas/*")}
    assert published == schemas(), __doc__


def test_the_page_describes_the_envelope_and_its_examples_fit():
    page = (DOCS / "wire-format.md").read_text()
    described = set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE))
    assert Envelope.model_fields.keys() - described == {"arming", "sentus"}, "no participant's"

    blocks = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
    command, reply = [Envelope.model_validate_json(block, extra="forbid") for block in blocks]
    assert (command.type, reply.type) == (RESERVE.name, RESERVE.failed.message_type)
    assert RESERVE.command.model_validate(command.data) == RESERVE.example


if __name__ == "__main__":
    for name, schema in schemas().items():
        (DOCS / "schemas" / name).write_text(json.dumps(schema, indent=2) + "\n")
