"""Only a holder knows some of a status, and every page and command must do without that part."""

from browsing import browsing

from sagalab.lab.status.status import status


async def test_pages_show_a_partitioned_type_whose_coordinator_or_broker_is_down(lab):
    lab = await lab(settings={"partitions": {"purchase": 2}})
    await lab.purchase(4)
    await lab.settle()
    held = (await status(lab.view))["sagas"]["purchase"]
    async with browsing(lab.view) as http:
        for process in (*lab.running.spec.coordinators, "broker"):
            await lab.stop(process)
            for path in ("/", "/operate"):
                page = await http.get(path)
                assert page.status_code == 200 and "partition 1" in page.text
    stopped = (await status(lab.view.without_broker()))["sagas"]["purchase"]
    assert [(part["holder"], part["lag"]) for part in stopped["partitions"]] == [(None, None)] * 2
    assert stopped["checkpoint"] == held["checkpoint"]
