"""Results, reasons and events that no message can carry."""

import re

import pytest
from harness import until

WITHHELD = {
    "long": r"is 262,\d\d\d bytes; the limit for a message is 256 KiB",
    "webhook": r"is 262,\d\d\d bytes",
    "invalid": "not a valid Proof: reference",
    "nothing": "reference: Field required",
    "surrogate": "surrogate",
    "deep": "recursion limit",
}


async def start(lab, saga_type, hows):
    saga = lab.view.app.sagas[saga_type]
    (starter,) = saga.definition.starters
    for how in hows:
        await lab.client.start(saga, starter.model(how=how), id=how)


def notes(saga):
    return "\n".join(row["note"] for row in saga["history"])


async def open_lab(lab, saga_type):
    timing = {"timeout": "1m", "inquire_after": "200ms"}
    return await lab(app="bulky:app", start=[{"type": saga_type, "count": 0}], timing=timing)


@pytest.mark.simulated
async def test_an_external_effect_is_undone_whatever_its_result(lab):
    lab = await open_lab(lab, "printing")
    await start(lab, "printing", [*WITHHELD, "refusal"])
    for how, cause in WITHHELD.items():

        async def is_told(how=how, cause=cause):
            return re.search(cause, notes(await lab.view.find(how)))

        await until(is_told)
        await lab.saga(how, status="pending", unknown=["sheet"])
    assert re.search(r"262,\d\d\d", (await lab.cli("show", "long")).out)

    for how in WITHHELD:
        await lab.client.cancel("printing", how)
    findings = await lab.settle()
    assert (findings["verdict"], findings["ledgers"]["pulp"]) == ("pass", len(WITHHELD))
    undone = (lab.dir / "printed").read_text()
    for how, reference in {"long": "r", "deep": "r", "invalid": 7, "nothing": "none"}.items():
        assert f"printing/{how}/sheet pulp {reference}\n" in undone
    assert "(262,144 characters in all)" in notes(await lab.saga("refusal", status="cancelled"))
    assert lab.children["press"].restarts == 0


@pytest.mark.simulated
async def test_a_transactional_action_is_rolled_back_and_refused(lab):
    lab = await open_lab(lab, "filing")
    await start(lab, "filing", ["long", "event", "refusal", "fine"])
    for how in ("long", "event", "refusal"):
        saga = await lab.saga(how, status="cancelled")
        assert re.search(r"262,\d\d\d", notes(saga)), how
        assert "Filed" not in [row["event"] for row in saga["history"]]
    findings = await lab.settle()
    assert (findings["verdict"], findings["ledgers"]["file"]) == ("pass", 1)
