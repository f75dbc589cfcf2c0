"""The reservation service in Node, in the place of ours."""

import shutil

import pytest
from harness import REPOSITORY, until
from running_examples import install_with_npm

from sagalab.lab.scenarios.scenario import load_scenario
from sagalab.services.runtime import queries as participant_queries

SOURCE = REPOSITORY / "examples" / "node-reservation"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    return install_with_npm(SOURCE, tmp_path_factory.mktemp("node"))


def external(folder):
    return {"external": {"reservation": ["node", str(folder / "reservation.js")]}}


async def test_it_plays_late_payment_and_carries_the_trace_on(service, cli):
    shipped, own = load_scenario("late-payment"), load_scenario(str(service / "late-payment.toml"))
    assert own.model_dump(exclude={"processes"}) == shipped.model_dump(exclude={"processes"})

    result = (await cli("run", service / "late-payment.toml", "--json")).json
    assert (result["unmet"], result["never_fired"], result["released_at_end"]) == ([], [], 0)
    assert result["audit"]["verdict"] == (await cli("audit", "--json")).json["verdict"] == "pass"

    spans = {span["span_id"]: span for span in (await cli("trace", "p-1", "--json")).json["spans"]}
    (root,) = [span for span in spans.values() if span["parent_id"] not in spans]
    (refusal,) = [span for span in spans.values() if span["name"] == "process reservation.failed"]
    assert refusal["parent_id"] == root["span_id"]


async def test_it_conforms_and_comes_through_faults_and_kill_9(service, lab):
    lab = await lab(processes=external(service), timing={"timeout": "2s"})
    checked = await lab.cli("conform", "reservation", "--json")
    assert (checked.code, checked.json["conforms"], checked.json["left"]) == (0, True, [])
    assert checked.json["effects_counted"] and len(checked.json["checks"]) == 12
    assert not any(". It " in check["says"] for check in checked.json["checks"]), "no remarks"

    await lab.fault("decline", on="charge", probability=0.3)
    await lab.fault("decline", on="release", times=1)
    await lab.fault("drop", on="reservation.succeeded", probability=0.2, times=1)
    await lab.fault("duplicate", on="reserve", probability=0.3)
    await lab.purchase(50)
    lab.kill("reservation")
    await until(lambda: lab.children["reservation"].restarts)
    await lab.purchase(50)

    findings = await lab.settle()
    assert findings["verdict"] == "pass", findings
    held = findings["ledgers"]["reservations"] - findings["ledgers"]["releases"]
    assert held == (await lab.counts())["completed"]
    assert {firing.message for firing in lab.view.firings()} >= {"release", "charge", "reserve"}


# Its first look at each stream and consumer finds nothing, and a rival makes it just afterwards.
RIVAL = """
const library = "./node_modules/@nats-io/jetstream/lib";
const { StreamAPIImpl } = require(`${library}/jsmstream_api.js`);
const { ConsumerAPIImpl } = require(`${library}/jsmconsumer_api.js`);
for (const { prototype } of [StreamAPIImpl, ConsumerAPIImpl]) {
  const { info, add } = prototype;
  const seen = new Set();
  prototype.info = async function (name, ...rest) {
    if (seen.has(name)) return info.call(this, name, ...rest);
    seen.add(name);
    throw new Error("not found");
  };
  prototype.add = async function (...given) {
    const rivals = [...given.slice(0, -1), { ...given.at(-1), description: "the rival's" }];
    await add.apply(this, rivals).catch(() => {});
    return add.apply(this, given);
  };
}
"""


async def test_it_starts_while_another_process_makes_its_queues(service, lab):
    (service / "rival.cjs").write_text(RIVAL)
    command = ["node", "--require", str(service / "rival.cjs"), str(service / "reservation.js")]
    lab = await lab(processes={"external": {"reservation": command}})
    await lab.purchase()
    await lab.saga("p-1", status="completed")
    assert lab.children["reservation"].restarts == 0


FLAWS = {
    "no fence": (
        'return this.#commit({ id, state: "fenced", reason: "never received" });',
        'return { id, state: "fenced", reason: "never received" };',
        {"fence", "forgotten fence", "early compensation"},
    ),
    "undoes twice": ("!record.undone", "true", {"repeated compensation"}),
    "forgets a fence": ("!record.releaseFenced", "false", {"compensation fence"}),
    "fences too late": ("if (record.undone)", "if (false)", {"repeated compensation"}),
    "knows no inquiry about a release": ('data.command === "release"', "false", set()),
    "denies what it has undone": (
        'record.state !== "succeeded"',
        'record.state !== "succeeded" || record.undone',
        {"repeated compensation"},
    ),
    "reports an undone action as it did before": ("if (undone)", "if (false)", set()),
    "deletes what it is told to forget": (
        "if (!operationid)",
        "for (const id of data.operations ?? []) this.#records.delete(id); if (!operationid)",
        {"forgotten fence", "forgotten action"},
    ),
    "ignores data": ("isDeepStrictEqual(known.data, data)", "true", {"other data"}),
}


@pytest.mark.parametrize("flaw", FLAWS)
async def test_conform_names_the_rule_that_a_flawed_copy_breaks(service, lab, tmp_path, flaw):
    sound, flawed, rules = FLAWS[flaw]
    copy = tmp_path / "flawed"
    shutil.copytree(service, copy, ignore=shutil.ignore_patterns("node_modules"))
    (copy / "node_modules").symlink_to(service / "node_modules")
    source = (copy / "stock.js").read_text()
    assert sound in source
    (copy / "stock.js").write_text(source.replace(sound, flawed))
    lab = await lab(processes=external(copy))

    checked = await lab.cli("conform", "reservation", "--json")
    broken = {c["rule"]: c["detail"] for c in checked.json["checks"] if not c["holds"]}
    assert (checked.code, set(broken)) == (1 if rules else 0, rules)
    if flaw.startswith("reports an undone"):
        assert "reports an undone action as a success" in checked.out
    if flaw == "no fence":
        assert "there is no fence" in (await lab.cli("conform", "reservation")).out
        books = await lab.view.ask_participant("reservation", participant_queries.books())
        kinds = [effect[1] for effect in books["effects"]]
        assert kinds.count("reserve") == kinds.count("release"), "even these are undone"
