"""Faults on a user's own saga, changed while the lab runs."""

import asyncio
import os
import subprocess

import pytest
from harness import SAGALAB, until

from sagalab.lab.operating import actions
from sagalab.lab.traces.trace import load_trace
from sagalab.shared.contracts.transfer import TransferRequested

LIBRARY = {"app": "library:app", "start": [{"type": "loan", "count": 0}]}
PATIENT = {"timeout": "1m", "inquire_after": "1m", "lease": "1s"}


async def borrow(lab, saga_id, **patience):
    loan = lab.view.app.sagas["loan"]
    await lab.client.start(loan, loan.model_fields["request"].annotation(), id=saga_id, **patience)


async def faults_in_trace(lab, saga_id):
    spans = (await load_trace(lab.view, saga_id))["spans"]
    assert [span["parent_id"] for span in spans].count(None) == 1
    return {s["name"]: s["attributes"].get("fault.ended") for s in spans if "fault" in s["name"]}


@pytest.mark.simulated
async def test_each_message_fault_strikes_a_users_saga_and_is_traced(lab):
    lab = await lab(timing=PATIENT | {"reminder": "50ms"}, **LIBRARY)
    # The rule, how its span says it ended, and what the saga must come to.
    cases = {
        "delay": ({"on": "lend", "by": "0s", "jitter": "50ms"}, "elapsed", {}),
        "hold": ({"on": "post.succeeded", "until": "reminder"}, "saw reminder", {}),
        "drop": ({"on": "loan.requested", "times": 1}, None, {}),
        "duplicate": ({"on": "shelf.succeeded", "copies": 3}, None, {"duplicate": 3}),
        "decline": ({"on": "notify"}, None, {"status": "cancelled"}),
        "slow": ({"on": "lend", "by": "50ms"}, "elapsed", {}),
        "contradict": ({"on": "post.succeeded"}, None, {"conflict": 1, "disputed": True}),
        "raise": ({"on": "shelf.succeeded", "times": 1}, None, {}),
        "hang": ({"on": "shelf.succeeded", "by": "50ms"}, "woke", {}),
    }
    for do, (keys, _, _) in cases.items():
        await lab.fault(do, saga=do, **keys)
    # With a time limit, a client that meets the stall of `raise` does not resend a dropped start.
    await asyncio.gather(*(borrow(lab, do, timeout_s=None) for do in cases))
    for do in cases:
        await lab.saga(do, archived=True)
    findings = await lab.settle()

    for do, (keys, ended, wanted) in cases.items():
        saga, wanted = await lab.saga(do), {"status": "completed"} | wanted
        assert {key: saga[key] for key in wanted} == wanted, do
        assert await faults_in_trace(lab, do) == {f"fault {do} {keys['on']}": ended}
    assert (findings["ledgers"]["lend"], findings["ledgers"]["take-back"]) == (len(cases), 1)
    assert findings["verdict"] == "not audited"
    assert findings["not_audited"] == {"post": "post does not list its effects"}


async def test_process_faults_show_in_the_traces_of_the_sagas_open_meanwhile(lab):
    # A partition in the scenario makes the lab route each process through a link.
    later = {"do": "partition", "process": "post", "at": "59s"}
    lab = await lab(timing=PATIENT, fault=[later], **LIBRARY)
    await lab.heal()
    await borrow(lab, "before")
    await lab.settle()

    held = await lab.fault("hold", on="lend")
    await borrow(lab, "during")
    strikes = [("pause", "coordinator"), ("partition", "shelf"), ("crash", "post")]
    for do, process in strikes:
        await lab.fault(do, process=process, lasts="10m")
    second_pause = await lab.fault("pause", process="coordinator", lasts="1ms")
    await until(
        lambda: any(f.number == second_pause.number and f.ended for f in lab.view.firings())
    )
    await until(lambda: not lab.children["post"].pid)
    assert lab.children["coordinator-1"].paused, "the first pause still stands"
    assert held.number in [firing.number for firing in lab.view.firings()]
    await lab.heal()
    await lab.settle()
    await borrow(lab, "after")
    await lab.settle()

    assert await faults_in_trace(lab, "during") == {
        "fault hold lend": "released",
        "fault pause coordinator-1": "healed",
        "fault partition shelf": "healed",
        "fault crash post": "restarted",
    }
    assert await faults_in_trace(lab, "before") == await faults_in_trace(lab, "after") == {}
    assert (await lab.counts())["completed"] == 3


async def test_fault_commands_change_a_running_lab(lab):
    start = [{"type": name, "count": 0} for name in ("purchase", "transfer")]
    lab = await lab(start=start, timing={"timeout": "10m"})
    assert (await lab.cli("fault", "add", "Hold", "--on", "charge", "--json")).json["number"] == 1
    await lab.cli("fault", "add", "--do", "delay", "--on", "reserve", "--by", "1 h")
    await lab.cli("fault", "add", "contradict", "--on", "transferfailed")
    refused = await lab.cli("fault", "add", "drop", "--on", "paymnt.succeeded")
    assert refused.error.endswith("matches no message; did you mean 'payment.succeeded'?")

    await lab.purchase()
    await until(lambda: len(lab.view.firings()) == 2)
    listed = (await lab.cli("fault", "list", "--json")).json["faults"]
    assert [(fault["rule"], fault["fired"]) for fault in listed] == [
        ("hold charge", 1),
        ("delay reserve by 3600s", 1),
        ("contradict TransferFailed", 0),
    ]
    assert (await lab.cli("fault", "release", 1, "--json")).json == {"released": [1]}
    await lab.saga("p-1", waiting_for=["reservation"])

    # Debit and credit share their failure, and it is the debit's that must be contradicted.
    starts = [(TransferRequested(transfer_id="t", source="nobody"), "t")]
    await actions.start_sagas(lab.view, lab.view.app.sagas["transfer"], starts, timeout_s=None)
    await lab.saga("t", disputed=True, conflict=1, rejected=0)
    (sheet := lab.dir / "ruling.csv").write_text("ID;Step;Outcome;Evidence\nt;Debit;Failed;books")
    assert (await lab.cli("resolve", "--csv", sheet)).code == 0
    await lab.saga("t", disputed=False, status="cancelled")

    assert (await lab.cli("fault", "clear", "--json")).json == {"cleared": [1, 2, 3]}
    await lab.purchase()
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.counts())["completed"] == 2


async def test_serve_obeys_faults_only_when_told_to(lab):
    lab = await lab(fault=[{"do": "decline", "on": "reserve"}])
    settings = lab.running.settings
    await lab.stop("reservation")
    serve = [*SAGALAB, "serve", "reservation", "--dir", lab.dir, "--nats-url", settings.nats_url]
    environment = os.environ | {"SAGALAB_NATS_TOKEN": settings.nats_token.get_secret_value()}

    for flags, status in (([], "completed"), (["--faults", settings.faults], "cancelled")):
        with subprocess.Popen([*serve, *flags], cwd=lab.dir, env=environment) as process:
            try:
                (receipt,) = await lab.purchase()
                assert (await lab.saga(receipt.id, archived=True))["status"] == status
            finally:
                process.terminate()
