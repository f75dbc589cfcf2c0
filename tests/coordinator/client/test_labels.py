"""Labels, from a start to the lists that find a saga by them."""

import sqlite3
from contextlib import closing

import pytest
from browsing import browsing
from harness import until
from post import Delivery, Letter, Posted, outbox
from tables import rows

from sagalab.coordinator.client.addressing import address_start
from sagalab.coordinator.sagas import Transfer
from sagalab.lab.reading.filters import Filters, select
from sagalab.shared import SagalabError

ANN = {"customer": "c-17", "note": "<b>50% = 'ö'</b>"}


async def found(lab, *labels):
    selection = await select(lab.view, Filters(label=labels), None)
    return sorted(saga["id"] for saga in selection.found["sagas"])


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["customer"], "labels are a mapping"),
        ({"a=b": "c"}, "'a=b' cannot name a label"),
        ({"customer": 17}, "the label customer must be text"),
        ({"customer": ""}, "the label customer must be text"),
        ({"customer": "a\nb"}, "printable"),
        ({"customer": "c" * 201}, "1 to 200"),
        ({f"l{n}": "x" for n in range(17)}, "at most 16 labels, not 17"),
    ],
)
def test_bad_labels_are_refused_before_anything_is_sent(labels, cause):
    with pytest.raises(SagalabError, match=cause):
        address_start(Letter, Posted(), "l-1", labels)


@pytest.mark.simulated
async def test_children_inherit_labels_which_outlast_a_reset_and_a_repartition(lab):
    lab = await lab(app="post:app")
    client, family = lab.client, ["l-1", "letter:l-1:delivery"]
    await client.start(Letter, Posted(), id="l-1", labels=ANN)
    await client.start(Letter, Posted(box="b-2"), id="l-2", labels={"customer": "c-18"})
    await client.start(Letter, Posted(box="b-3"), id="l-3")
    await lab.saga(family[1], waiting_for=["signature"])
    repeat = await client.start(Letter, Posted(), id="l-1", labels={"customer": "c-18"})
    assert repeat.verdict == "duplicate"
    assert (await client.get(Delivery, family[1])).labels == ANN
    assert (await client.get(Letter, "l-3")).labels == {}
    written = "SELECT count(*) FROM history WHERE instr(changes || instance, 'c-17')"
    assert rows(lab.dir / "letter.saga.db", written) == [(1,)]

    await client.checkpoints(Letter).reset(0, reason="test")
    await client.checkpoints(Delivery).repartition(3, reason="test")
    await lab.saga("l-1", waiting_for=["delivery"])
    assert await found(lab, "customer=c-17") == family
    assert await found(lab, "customer=c-17", f"note={ANN['note']}") == family
    assert await found(lab, "customer=c-18", f"note={ANN['note']}") == []
    assert await found(lab, "customer=c-1") == []


@pytest.mark.simulated
async def test_a_start_through_a_participant_keeps_its_labels(lab):
    lab = await lab(start=[{"type": "transfer", "count": 0, "data": Transfer.example.model_dump()}])
    await lab.client.run(Transfer, Transfer.example, labels=ANN)
    assert len(await found(lab, "customer=c-17")) == 1


async def test_the_commands_the_inspector_and_an_outbox_take_labels(lab):
    lab = await lab(app="post:app")
    with closing(sqlite3.connect(lab.dir / "office.db")) as db, db:
        outbox.start(db, Letter, Posted(text="bad"), id="l-1", labels=ANN)
    await lab.cli("start", "letter", "--id", "l-2", "--label", "customer=c-18")
    await until(lambda: found(lab, "customer=c-17"))
    await lab.saga("l-2", waiting_for=["delivery"])

    listed = await lab.cli("list", "--label", "customer=c-17", "--json")
    assert [saga["id"] for saga in listed.json["sagas"]] == ["l-1"]
    assert "Labels: customer=c-18" in (await lab.cli("show", "l-2")).out
    assert "NAME=VALUE" in (await lab.cli("list", "--label", "c-17")).error
    async with browsing(lab.view) as http:
        page = (await http.get("/sagas?label=customer%3Dc-17")).text
        assert "/sagas/letter/l-1" in page and "/sagas/letter/l-2" not in page
        assert "note=&lt;b&gt;50%" in (await http.get("/sagas/letter/l-1")).text
        assert (await http.get("/sagas?label=c-17")).status_code == 400
    await lab.cli("cancel", "--label", "customer=c-18", "--type", "letter", "--yes")
    await lab.saga("l-2", status="cancelled")
