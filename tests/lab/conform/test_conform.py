"""`conform` on our own participants. tests/examples has the ones that must fail it."""


async def test_the_shipped_participants_conform_and_nothing_is_left(lab):
    transfer = {"source": "alice", "target": "bob", "amount_cents": 1}
    lab = await lab(
        purchases={"count": 0, "stock": 1},
        start=[
            {"type": "purchase", "count": 0},
            {"type": "transfer", "data": transfer, "count": 0},
        ],
    )
    for participant in ("reservation", "payment", "bank"):
        checked = await lab.cli("conform", participant, "--json")
        assert (checked.code, checked.json["left"]) == (0, []), checked
        assert checked.json["effects_counted"] and "real effects" in checked.err
    assert set(checked.json["not_checked"]) == {"credit", "request-transfer"}

    findings = await lab.settle()
    ledgers = findings["ledgers"]
    assert findings["verdict"] == "pass"
    assert (ledgers["reservations"], ledgers["charges"], ledgers["debit"]) == (7, 7, 7)
    assert (ledgers["releases"], ledgers["refunds"], ledgers["payback"]) == (7, 7, 7)

    assert "did you mean 'payment'" in (await lab.cli("conform", "paymnet")).error
    assert "quantity" in (await lab.cli("conform", "reservation", "--data", "{}")).error
    refused = await lab.cli("conform", "reservation", "--data", '{"quantity": 2}')
    assert refused.code == 2 and "out of stock" in refused.err

    await lab.stop("payment")
    silent = await lab.cli("conform", "payment", "--wait", "200ms", "--json")
    (check,) = silent.json["checks"]
    assert (silent.code, check["detail"]) == (1, "charge got no answer in 0.2 s")
    assert len(silent.json["left"]) == 1
