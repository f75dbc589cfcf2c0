"""An answer is the same from files and from the broker, and an error keeps its kind on the way."""

import asyncio

import pytest
from harness import PATIENCE_S
from pydantic_core import from_json, to_json

from sagalab.coordinator.storage import queries
from sagalab.coordinator.storage.queries.answers import Summary
from sagalab.coordinator.storage.queries.merging import MERGES, Partitions
from sagalab.lab.reading.view import open_view
from sagalab.lab.scenarios.idle import wait_until_idle
from sagalab.shared import SagalabError, Settings

IDS = [f"p-{number}" for number in range(4)]
ARGUMENTS = {
    **{name: {"id": "p-1"} for name in ("saga", "spans", "current")},
    "sagas": {"limit": 2, "offset": 1},
    "handled": {"last": 100},
    "sendings": {"id": "p-1", "messages": []},
    "armed": {"name": "timeout"},
    "answer": {"id": "p-1", "identity": "none"},
    "taken_earlier": {"id": "p-1"},
    "seen": {"sagas": IDS, "kind": "charge"},
    "receipts": {"sagas": IDS, "messages": {}},
    "arrivals": {"kinds": ["payment.succeeded"]},
    "courses": {"successes": ["payment.succeeded"], "failures": []},
}


def without_entries(progress):
    partitions = [without_entries(one) for one in progress.get("partitions", ())]
    return progress | {"entry": None, "partitions": partitions}


@pytest.mark.parametrize("count", [1, 2])
async def test_every_query_answers_alike_from_files_and_through_the_broker(lab, count):
    lab = await lab(settings={"partitions": {"purchase": count}})
    await lab.purchase(len(IDS))
    await lab.settle()
    settings = lab.running.settings
    elsewhere = Settings(nats_url=settings.nats_url, nats_token=settings.nats_token)
    async with open_view(elsewhere) as remote:
        for name in queries.QUERIES:
            question = queries.QUERIES.question(name, ARGUMENTS.get(name, {}))
            question = question if MERGES[name] else question.given(partition=count - 1)
            answers = [await view.ask_saga("purchase", question) for view in (lab.view, remote)]
            if name == "progress":  # The journal gets an entry when the outbox is tidied.
                answers = [without_entries(answer) for answer in answers]
            if name == "receipts":  # Only a holder can tell how far several logs are handled.
                answers = [answer | {"checkpoint": None} for answer in answers]
            assert from_json(to_json(answers[0])) == from_json(to_json(answers[1])), name


async def test_a_merged_answer_cannot_lack_a_key():
    async def partition(number, question):
        return dict.fromkeys(Summary.__required_keys__ - {"orphans"}, 0) | {
            "statuses": {},
            "events": {},
        }

    with pytest.raises(SagalabError, match="not a valid Summary: orphans: Field required"):
        await Partitions([2], partition).answer(queries.summary())


async def test_an_unreadable_store_ends_the_wait_for_idleness_with_its_error(lab):
    lab = await lab()
    await lab.settle()
    (store,) = lab.view.directory.stores("purchase")
    # The coordinator keeps the file that it has open, so it goes on answering.
    store.unlink()
    store.write_bytes(b"This is no database." * 500)
    for sidecar in store.parent.glob(f"{store.name}-*"):
        sidecar.unlink()
    with pytest.raises(SagalabError, match=r"cannot read .*purchase"):
        await asyncio.wait_for(wait_until_idle(lab.view), PATIENCE_S)
