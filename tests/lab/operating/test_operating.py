"""An outage escalates many sagas at once, and an operator works through them."""

import csv

from harness import until

from sagalab.coordinator import Cancel
from sagalab.coordinator.storage import queries

COUNT = 120


async def test_list_retry_and_resolve_after_an_outage(lab, tmp_path):
    lab = await lab(timing={"inquire_after": "1h", "escalate_after": "100ms"})
    await lab.fault("drop", on="payment.*")
    for receipt in await lab.purchase(COUNT):
        await lab.client.send("purchase", receipt.id, Cancel(), timeout_s=None)

    async def all_wait_for_payment():
        found = await lab.view.sagas(queries.sagas(escalated=True))
        return [saga["waiting_for"] for saga in found["sagas"]] == [["payment"]] * COUNT

    await until(all_wait_for_payment)
    filters = ("--escalated", "--waiting-for", "payment", "--status", "cancelling")
    listed = await lab.cli("list", *filters, "--csv", "stuck.csv")
    assert f"{COUNT} sagas, 3000.00 at risk" in listed.out
    assert (await lab.cli("list", "--older-than", "1h", "--json")).json["total"] == 0
    assert "did you mean 'cancelling'" in (await lab.cli("list", "--status", "canceling")).error
    shown = (await lab.cli("show", "p-1")).out
    assert "Waiting for: the outcome of payment" in shown
    assert "reservation.succeeded at " in shown and "25.00 at risk" in shown
    audited = await lab.cli("audit", "--json")
    assert (audited.code, audited.json["verdict"]) == (1, "undecided")

    with (tmp_path / "stuck.csv").open(newline="") as file:
        header, *stuck = csv.reader(file)
    with (tmp_path / "half.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *stuck[: COUNT // 2]])
    evidence = "statement \x1b[31m[bold]'; --"
    resolve = ("resolve", "--csv", "half.csv", "--step", "payment", "--outcome", "succeeded")
    resolve += ("--evidence", evidence, "--json")
    position = (await lab.status())["last"]
    assert (await lab.cli(*resolve, "--dry-run")).json["verdicts"] == {"applied": COUNT // 2}
    assert (await lab.cli("retry", *filters, "--dry-run", "--json")).json["verdicts"] == {
        "applied": COUNT
    }
    assert (await lab.status())["last"] == position

    assert (await lab.cli(*resolve)).json["verdicts"] == {"applied": COUNT // 2}
    assert (await lab.cli(*resolve)).json["verdicts"] == {"duplicate": COUNT // 2}
    resolved = stuck[0][0]
    await lab.saga(resolved, status="cancelled", escalated=False)
    shown = (await lab.cli("show", resolved)).out
    assert r"statement \x1b[31m[bold]'; --" in shown and "\x1b" not in shown

    await lab.heal()
    await lab.status(when=lambda status: status["summary"]["open"] == COUNT // 2)
    assert (await lab.cli("retry", *filters, "--json")).json["verdicts"] == {"applied": COUNT // 2}
    findings = await lab.settle()
    assert (findings["verdict"], findings["ledgers"]["refunds"]) == ("pass", COUNT)
    assert (await lab.cli("retry", *filters, "--json")).json["sagas"] == []

    position = (await lab.status())["last"]
    (tmp_path / "typo.csv").write_text(
        "id,step,outcome,evidence\np-1,payment,failed,x\np-999,payment,failed,x\n"
    )
    for arguments, cause in [
        (("resolve", "--csv", "typo.csv"), "there is no saga 'p-999'"),
        (("resolve", "p-1", "--step", "payment", "--outcome", "failed"), "evidence must be given"),
        (("cancel", "p-999"), "there is no saga 'p-999'"),
        (("purchase", "--amount", "-5"), "--amount: an amount must be above zero"),
        (("purchase", "--id", "a*b"), "'a*b' is not an id"),
        (("purchase", "--id", "x" * 129), "at most 128 characters"),
        (("purchase", "--quantity", "0"), "quantity: Input should be greater than 0"),
        (("start", "purchase", "--data", '{"amount": 5}'), "amount: unknown key"),
        (("start", "purchse"), "did you mean 'purchase'"),
    ]:
        assert cause in (await lab.cli(*arguments)).error
    assert (await lab.status())["last"] == position, "nothing was half done"
