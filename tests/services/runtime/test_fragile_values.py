"""Values that JSON would change, from the client through a participant."""

import asyncio
import math

import pytest
from harness import PATIENCE_S, until
from pydantic import SecretStr

from sagalab.lab.conform.caller import calling
from sagalab.shared import SagalabError


@pytest.mark.simulated
async def test_bad_values_are_refused_where_they_are_made_and_good_ones_arrive(lab):
    timing = {"timeout": "1m", "inquire_after": "200ms"}
    lab = await lab(app="fragile:app", start=[{"type": "shipment", "count": 0}], timing=timing)
    client, shipment = lab.client, lab.view.app.sagas["shipment"]
    ordered = shipment.definition.starters[0].model

    async def notes(saga_id):
        return "\n".join(row["note"] for row in (await lab.view.find(saga_id))["history"])

    for field, value in {"token": SecretStr("tok-123"), "weight": math.nan}.items():
        with pytest.raises(SagalabError, match=rf"Ordered\.{field} would not arrive"):
            await client.start(shipment, ordered(**{field: value}), id="bad")
    with pytest.raises(SagalabError, match=r"Resolve\.result\['fee'\]"):
        await client.resolve(
            shipment, "bad", "packing", "succeeded", evidence="seen", result={"fee": math.nan}
        )
    log = await client.broker.js.stream_info(client.broker.names.log("shipment").stream)
    assert log.state.last_seq == 0

    for how in ("well", "nan", "event", "secret"):
        await client.start(shipment, ordered(how=how), id=how)
    await lab.saga("well", status="completed")
    for how, field in {"nan": "Label.fee", "event": "Weighed.details['at']"}.items():
        await lab.saga(how, status="cancelled")
        assert f"rolled back: {field} would not arrive" in await notes(how)

    async def is_told():
        return "Label.token would not arrive" in await notes("secret")

    await until(is_told)
    await client.cancel(shipment, "secret")
    findings = await lab.settle()
    assert findings["verdict"] == "pass"
    assert [findings["ledgers"][kind] for kind in ("pack", "send", "recall")] == [2, 2, 1]

    # A recorded command may have its sets in another order than its repeat.
    pack = lab.view.app.participants["post"].operations["pack"]
    answers = []
    async with calling(client.broker) as caller:
        for tags in ("abc", "cab", "abd"):
            data = {"how": "well", "due": "2030-01-01T12:00:00Z", "tags": list(tags)}
            await caller.send("post", command := caller.command(pack, "again", data))
            answers.append((await asyncio.wait_for(caller.reply_to(command), PATIENCE_S)).type)
    assert answers == ["packing.succeeded", "packing.succeeded", "operation.rejected"]
