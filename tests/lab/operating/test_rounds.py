"""The commands on workflows that commit, continue, answer and are terminated."""

import json

import pytest
from apps.clubs import CLUBS, Club, Joined, Renew, SeasonTicket
from apps.memberships import BILL
from harness import until

from sagalab.coordinator import Key
from sagalab.lab.audit.rules import audit
from sagalab.shared.wire.envelope import Envelope

pytestmark = pytest.mark.simulated


async def club(lab, *ids, rounds=1, **tables):
    lab = await lab(**CLUBS, timing={"timeout": "1h"}, **tables)
    for id in ids:
        await lab.client.start(Club, Joined(card=id), id=id)
        await renew(lab, id, rounds)
    return lab


async def renew(lab, id, until_round):
    for round in range((await lab.saga(id, waiting_for=["news"]))["round"], until_round):
        await lab.client.send(Club, Key(card=id), Renew())
        await lab.saga(id, round=round + 1, waiting_for=["news"])


def states(shown):
    return {call["key"]: call["state"] for call in shown["workflow"]["calls"]}


async def test_show_and_trace_tell_of_one_round(lab):
    lab = await club(lab, "c-1", rounds=2)
    asked = await lab.cli("send", "club", "c-1", "change-plan", "--data", '{"plan": "large"}')
    assert (asked.code, json.loads(asked.out)) == (0, {"amount_cents": 4000})
    await renew(lab, "c-1", 4)

    now = (await lab.cli("show", "c-1")).out
    assert "Round: 4 (--round shows any of rounds 1 to 4)" in now
    assert "Kept: fee, fee@r2, fee@r3, fee@r4" in now
    assert '"plan": "large"' in now
    assert "a message for news" in now
    assert "change-plan at" not in now

    second = (await lab.cli("show", "c-1", "--round", 2, "--json")).json
    assert states(second) == {
        "card": "claimed",
        "fee": "kept",
        "paid": "committed",
        "news": "received",
    }
    assert second["workflow"]["calls"][-1]["reply"] == {"amount_cents": 4000}
    assert second["state"]["request"]["plan"] == "small"
    words = (await lab.cli("show", "c-1", "--round", 2)).out
    assert 'replied {"amount_cents": 4000}' in " ".join(words.split())
    assert "Waiting for" not in words
    assert (await lab.cli("show", "c-1", "--round", 5)).error == "c-1 has rounds 1 to 4, not 5"

    for flags, step in (((), "fee@r4"), (("--round", 2), "fee@r2"), (("--round", 1), "fee")):
        spans = (await lab.cli("trace", "c-1", "--json", *flags)).json["spans"]
        billed = {s["attributes"]["saga.operation_id"] for s in spans if s["service"] == "billing"}
        assert billed == {f"club/c-1/{step}"}
        assert (await lab.cli("trace", "c-1", *flags)).code == 0


async def test_a_child_is_traced_with_the_round_of_its_parent_that_started_it(lab):
    lab = await club(lab)
    await lab.client.start(SeasonTicket, Joined(card="7"), id="s")
    for round in (2, 3):
        await lab.client.send(SeasonTicket, "s", Renew())
        await lab.saga("s", round=round, waiting_for=["news"])
    children = []
    for round in (1, 2, 3):
        traced = (await lab.cli("trace", "s", "--round", round, "--json")).json
        (_, child) = traced["family"]
        of_child = (await lab.cli("trace", child["id"], "--json")).json
        assert of_child["spans"] == traced["spans"]
        assert (await lab.cli("trace", child["id"], "--html", "page.html")).code == 0
        children.append(child["id"])
    assert len({*children}) == 3
    assert (await audit(lab.view))["verdict"] == "pass"


async def test_what_a_page_reads_does_not_grow_with_the_rounds(lab):
    lab = await club(lab, "c-1")

    async def size_at(round):
        await renew(lab, "c-1", round)
        assert (await lab.cli("trace", "c-1", "--html", "page.html")).code == 0
        shown = (await lab.cli("show", "c-1", "--json")).json
        spans = (await lab.cli("trace", "c-1", "--json")).json["spans"]
        page = (lab.dir.parent / "page.html").read_text()
        return len(shown["history"]), len(spans), page.count("<")

    # The picture has a few more elements for each pause that it shortens.
    assert await size_at(3) == pytest.approx(await size_at(12), rel=0.1)


async def test_pruned_rounds_leave_the_others_to_be_shown_audited_and_replayed(lab):
    lab = await club(lab, "c-1", rounds=3)
    pruned = await lab.cli("archive", "prune", "club", "--older-than", "0s", "--yes")
    assert pruned.code == 0, pruned
    await renew(lab, "c-1", 4)
    shown = (await lab.cli("show", "c-1", "--round", 3)).out
    assert "rounds 3 to 4; the earlier ones are pruned" in shown
    assert "its state" not in shown
    assert "the earlier ones are pruned" in (await lab.cli("show", "c-1", "--round", 2)).error
    assert (await lab.cli("trace", "c-1", "--round", 3, "--html", "page.html")).code == 0
    assert "pass, 1 open (1 fully committed)" in (await lab.cli("audit")).out


async def test_terminate_takes_ids_or_filters_and_says_what_stays(lab):
    lab = await club(lab, "c-1", "c-2", "c-3", rounds=2)
    assert "--reason" in (await lab.cli("terminate", "c-1")).error
    assert "give the reason" in (await lab.cli("terminate", "c-1", "--reason", " ")).error
    await lab.fault("hold", on="billing.succeeded", saga="c-1")
    await lab.client.send(Club, "c-1", Renew())

    preview = (await lab.cli("terminate", "c-1", "--reason", "in court", "--dry-run")).out
    assert "Nothing is undone" in preview
    assert "These may yet turn out to stand: fee." in preview
    assert (await lab.saga("c-1"))["status"] == "pending"
    assert "now terminating" in (await lab.cli("terminate", "c-1", "--reason", "in court")).out
    assert "c-1" in (await lab.cli("list", "--status", "terminating")).out
    await lab.heal()
    await lab.saga("c-1", status="terminated")
    shown = (await lab.cli("show", "c-1")).out
    assert "Left standing: fee, fee@r2, fee@r3" in shown
    assert "Reason: terminated by " in shown
    refused = await lab.cli("send", "club", "c-1", "change-plan")
    assert (refused.code, "will not answer: the saga has ended" in refused.out) == (1, True)

    assert "committed stays: fee, fee@r2" in (await lab.cli("cancel", "c-2", "--dry-run")).out
    everyone = await lab.cli("terminate", "--waiting-for", "news", "--reason", "closing", "--json")
    assert everyone.json["verdicts"] == {"applied": 2}
    assert (await lab.settle())["verdict"] == "pass"
    assert "3 terminated" in (await lab.cli("status")).out
    assert "fee, fee@r2, fee@r3" in (await lab.cli("audit")).out


async def test_resolve_takes_a_steps_key_or_its_name_in_any_round(lab):
    lab = await club(lab, "c-1", rounds=2)
    await lab.fault("hold", on="billing.succeeded", saga="c-1")
    await lab.client.send(Club, "c-1", Renew())
    await until(lambda: is_billed(lab, 3))

    async def resolve(step, *flags):
        finding = ("--step", step, "--outcome", "succeeded", "--evidence", "the statement")
        return (await lab.cli("resolve", "c-1", *finding, *flags)).out

    for step in ("fee", "fee@r3"):
        assert "agrees: it has the bill of 15.00" in await resolve(step, "--dry-run")
    assert "neither a step of this round nor" in await resolve("fee@r2")
    assert "applied" in await resolve("fee@r3")
    await lab.heal()

    first = (await lab.cli("show", "c-1", "--round", 1, "--json")).json
    succeeded = next(row for row in first["history"] if row["event"] == "billing.succeeded")
    contradiction = Envelope(
        id="contradiction",
        source="billing",
        type=BILL.failed.message_type,
        subject="c-1",
        operationid=succeeded["operation_id"],
        data={"reason": "declined after all"},
    )
    await lab.broker.js.publish(lab.broker.names.log("club").subject, contradiction.encode())
    await lab.saga("c-1", disputes=["fee@r1"])
    assert "the dispute about fee@r1" in (await lab.cli("show", "c-1")).out
    assert (await audit(lab.view))["verdict"] == "undecided"
    assert "agrees: it has the bill of 15.00" in await resolve("fee@r1", "--dry-run")
    assert "applied" in await resolve("fee@r1")
    await lab.saga("c-1", disputes=[])
    assert (await audit(lab.view))["verdict"] == "pass"


async def is_billed(lab, times):
    return (await audit(lab.view))["ledgers"].get("bill") == times


async def test_a_reset_goes_back_over_rounds_and_a_termination(lab):
    lab = await club(lab, "c-1", "c-2", rounds=3)
    await lab.client.terminate(Club, "c-2", "in court")
    await lab.saga("c-2", status="terminated")
    before = [await lab.saga(id) for id in ("c-1", "c-2")]
    second = (await lab.cli("show", "c-1", "--round", 2, "--json")).json["history"]
    for to in (second[-1]["position"] - 1, 0):
        reset = ("checkpoint", "reset", "club", "--to", to)
        assert "Every saga comes to the same" in (await lab.cli(*reset, "--dry-run")).out
        assert (await lab.cli(*reset, "--reason", "a drill", "--yes")).code == 0
        await lab.status("club", when=lambda status: not (status["replaying"] or status["lag"]))
        for saga in before:
            await lab.saga(saga["id"], **{key: saga[key] for key in ("status", "round", "kept")})
    await until(lambda: is_billed(lab, 6))
    assert (await audit(lab.view))["verdict"] == "pass"
