"""The faults that strike what the broker and the coordinators store."""

import pytest
from harness import until
from tables import rows

from sagalab.lab.app import load_app
from sagalab.lab.chaos.schedule import schedule
from sagalab.lab.scenarios.result import fault_report
from sagalab.lab.scenarios.scenario import Scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.lab.traces.timeline import load_timeline
from sagalab.lab.web.reports import saga_report
from sagalab.shared import SagalabError, Settings


async def ending_of(lab, number):
    def endings():
        return [f.ended for f in lab.view.firings() if f.number == number and f.ended]

    return (await until(endings))[0]


async def strike(lab, do, **keys):
    return await ending_of(lab, (await lab.fault(do, **keys)).number)


async def test_each_strikes_what_it_names_and_shows_in_an_open_sagas_story(lab):
    lab = await lab(timing={"lease": "1s"}, processes={"coordinators": 2, "stores": "separate"})
    js, names = lab.broker.js, lab.broker.names
    log = names.log("purchase").stream
    await lab.fault("hold", on="payment.succeeded", saga="p-4")
    await lab.purchase(4)
    await lab.status(when=lambda status: status["checkpoint"] == 11)

    assert await strike(lab, "reset", back=2) == "went back from 11 to 9"
    await lab.status(when=lambda status: not status["lag"] and not status["replaying"])
    assert (await strike(lab, "trim")).startswith("removed 1")
    assert (await js.stream_info(log)).state.first_seq > 10

    before = (await js.stream_info(log)).state.first_seq
    fills = [await lab.fault("fill", stream="purchase") for _ in "ab"]
    await until(lambda: sum(firing.do == "fill" for firing in lab.view.firings()) == 2)
    await lab.heal(fills[0].number)
    await ending_of(lab, fills[0].number)
    with pytest.raises(SagalabError, match="is full"):
        await lab.purchase()
    await lab.heal(fills[1].number)

    async def has_room():
        return (await js.stream_info(log)).config.max_bytes == -1

    await until(has_room)
    assert (await js.stream_info(log)).state.first_seq == before, "filling deletes nothing"

    holder = (await lab.status())["holder"]
    (follower,) = {"coordinator-1", "coordinator-2"} - {holder}
    (lab.dir / follower / "keepsake").touch()
    assert await strike(lab, "wipe", process="follower") == "restarted"
    assert not (lab.dir / follower / "keepsake").exists()
    assert (lab.dir / holder / "purchase.saga.db").exists()
    # Once the snapshots are gone too, a node that is still empty could only stall as the holder.
    await until(lambda: rows(lab.dir / follower / "purchase.saga.db", "SELECT 1 FROM sagas"))

    for bucket, stream in [
        ("snapshots", f"OBJ_{names.snapshots('purchase')}"),
        ("registry", f"KV_{names.registry}"),
        ("lease", f"KV_{names.lease('purchase')}"),
    ]:
        deleted = await lab.broker.client.subscribe(f"$JS.EVENT.ADVISORY.STREAM.DELETED.{stream}")
        assert await strike(lab, "delete", bucket=bucket) == "deleted"
        await until(lambda: deleted.pending_msgs)  # noqa: B023

    page = saga_report(await load_timeline(lab.view, "p-4", "purchase"))
    for label in (
        "reset purchase",
        "trim purchase",
        "fill purchase",
        f"wipe {follower}",
        "delete lease",
    ):
        assert f"fault {label}" in page
    await lab.heal()
    findings = await lab.settle()
    assert (findings["verdict"], findings["ledgers"]["charges"]) == ("pass", 4)


@pytest.mark.simulated
async def test_a_refused_reset_is_reported_and_not_counted(lab):
    lab = await lab({"unordered": ["transfer"]}, start=[{"type": "transfer"}])
    assert (await lab.cli("fault", "add", "reset", "--type", "transfer")).code == 0
    await until(lambda: lab.running.process_faults.storage_faults.ended)
    with lab.view.board().editing() as plan:
        plan.rules[0].healed = True
    await ending_of(lab, 1)
    (fault,) = fault_report(lab.view)
    assert fault["fired"] == 0
    assert "transfer cannot be reset" in fault["failure"]
    assert "cannot be reset" in (await lab.cli("fault", "list")).out
    assert "wipe needs" in (await lab.cli("fault", "add", "wipe", "--process", "follower")).error


async def test_a_lab_that_stopped_amid_a_fill_has_room_when_it_is_up_again(cli):
    async def has_fired():
        return (await cli("fault", "list", "--json")).json["faults"][0]["fired"]

    try:
        await cli("up", "--detach", "--no-inspector")
        await cli("fault", "add", "fill", "--stream", "purchase")
        await until(has_fired)
        await cli("down")
        await cli("up", "--detach", "--no-inspector")
        assert (await cli("purchase", "--json")).json["verdicts"] == {"applied": 1}
    finally:
        await cli("down")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"do": "fill"}, "fill needs `stream`"),
        ({"do": "fill", "stream": "paymnet"}, "no stream 'paymnet'; did you mean 'payment'"),
        ({"do": "delete", "bucket": "leases"}, "did you mean 'lease'"),
        ({"do": "delete", "bucket": "registry", "type": "purchase"}, "takes no `type`"),
        ({"do": "trim", "type": "transfer"}, "there is no saga type 'transfer'"),
        ({"do": "reset", "back": 0}, "back: Input should be greater"),
        ({"do": "wipe", "process": "follower"}, 'stores = "separate"'),
    ],
)
def test_a_rule_that_cannot_strike_is_refused(fault, cause):
    with pytest.raises(SagalabError, match=cause):
        build_spec(Scenario.parse({"fault": [fault]}), Settings())


def test_only_the_labs_own_broker_and_coordinators_are_harmed():
    processes = {"coordinators": 2, "stores": "separate"}
    for fault, cause in [
        ({"do": "wipe", "process": "payment"}, "only a coordinator's directory"),
        ({"do": "delete", "bucket": "lease"}, "needs the lab's own broker"),
        ({"do": "fill", "stream": "payment"}, "needs the lab's own broker"),
    ]:
        scenario = Scenario.parse({"fault": [fault], "processes": processes})
        with pytest.raises(SagalabError, match=cause):
            build_spec(scenario, Settings(nats_url="nats://never-dialled.invalid"))
    for seed in range(10):
        build_spec(
            schedule(load_app(Settings()), seed, purchases=10, own_broker=False),
            Settings(nats_url="nats://never-dialled.invalid"),
        )


def test_chaos_draws_every_storage_fault_and_strikes_a_clusters_nodes():
    schedules = [
        schedule(load_app(Settings()), seed, purchases=300, brokers=3) for seed in range(40)
    ]
    for scenario in schedules:
        build_spec(scenario, Settings())
    struck = {(rule.do, rule.target) for scenario in schedules for rule in scenario.fault}
    assert struck >= {
        *(("trim", "purchase"), ("reset", "transfer"), ("wipe", "follower")),
        *(("fill", "purchase"), ("fill", "bank"), ("crash", "broker-2"), ("pause", "broker-1")),
        *(("delete", "lease"), ("delete", "registry"), ("delete", "snapshots")),
    }
