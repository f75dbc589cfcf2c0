import re

from harness import until
from tables import rows


async def test_the_holder_alone_logs_each_escalation_and_dispute_once(lab):
    lab = await lab({"poll_interval": "100ms"}, processes={"coordinators": 2, "stores": "separate"})
    holder = (await lab.status())["holder"]
    await lab.purchase()
    await lab.settle()
    await lab.fault("contradict", on="payment.succeeded", saga="p-2")
    await lab.fault("raise", on="payment.succeeded", saga="p-3")
    await lab.purchase()
    await lab.saga("p-2", escalated=True)
    await lab.client.retry("purchase", "p-2")  # A later record of a saga that is escalated.
    await lab.purchase()
    stall = (await lab.status(when=lambda status: status["stall"]))["stall"]
    await lab.client.checkpoints("purchase").skip(stall["position"], reason="test")
    await lab.saga("p-3", escalated=True)
    escalated = "SELECT count(*) FROM sagas WHERE escalated"
    stores = list(lab.dir.rglob("purchase.saga.db"))
    await until(lambda: [rows(store, escalated) for store in stores] == [[(2,)], [(2,)]])

    for node in ("coordinator-1", "coordinator-2"):
        lines = re.findall(r"WARNING purchase (p-\d) (is escalated|has a dispute)", lab.log(node))
        expected = [("p-2", "has a dispute"), ("p-3", "is escalated")]
        assert lines == (expected if node == holder else []), lab.log(node)
    assert re.search("p-2 has a dispute about payment.* saga_id=p-2 trace_id=", lab.log(holder))
