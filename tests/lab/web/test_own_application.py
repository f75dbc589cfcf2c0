"""The inspector in Chromium at 1280 px, on an application that is unlike the shipped ones."""

import re

import pytest
from browsing import browsing, chromium, do, needs_chromium, press, said
from grants import NO_STARTS, Due, Grant, Pledge, Signed, Verdict
from harness import PATIENCE_S, REPOSITORY, sagalab, until
from playwright.async_api import expect

pytestmark = [needs_chromium, pytest.mark.timeout(400 + 10 * PATIENCE_S)]

LINK = "https://bank.example/statements/" + "0123456789abcdef" * 20
CHECKOUTS = """
app = "checkout:app"
options = {van = "direct"}
timing = {timeout = "1m"}
[[start]]
type = "checkout"
count = 3
[start.data]
email = "buyer@example.com"
address = "1 High Street"
card = "expired"
spare_card = "webhook"
lines = [
    {id = "1", seller = "north", item = "book", price_cents = 2000},
    {id = "2", seller = "south", item = "lamp", price_cents = 6000},
]
"""
# What sticks out of its card or needs scrolling, and each picture's texts that collide.
MISFITS = """() => {
  const box = (element) => element.getBoundingClientRect();
  const misfits = [...document.querySelectorAll("html, .card, .scroll")]
    .filter((element) => element.scrollWidth > element.clientWidth + 1)
    .map((element) => `too wide: ${element.textContent.trim().slice(0, 40)}`);
  for (const svg of document.querySelectorAll(".picture svg")) {
    const texts = [...svg.querySelectorAll("text")].filter((text) => text.textContent.trim());
    const boxes = texts.map(box);
    boxes.forEach((one, n) => {
      const words = texts[n].textContent;
      if (one.left < box(svg).left - 1 || one.right > box(svg).right + 1 || /.…/.test(words)) {
        misfits.push(`cut off: ${words}`);
      }
      const meets = (other) =>
        Math.min(one.right, other.right) - Math.max(one.left, other.left) > 3 &&
        Math.min(one.bottom, other.bottom) - Math.max(one.top, other.top) > 3;
      if (boxes.slice(0, n).some(meets)) misfits.push(`overlaps: ${words}`);
    });
  }
  for (const picture of document.querySelectorAll(".picture")) {
    const [left, right] = [".sequence", ".bands"].map((half) => box(picture.querySelector(half)));
    if (right.height && Math.abs(left.top - right.top) > 40) misfits.push("the halves lie apart");
  }
  return misfits;
}"""


async def test_an_application_of_ones_own_is_started_read_and_operated(lab, subtests, tmp_path):
    lab = await lab(
        app="grants:app",
        start=NO_STARTS,
        timing={"resend_after": "100ms", "inquire_after": "1h", "resume_after": "1h"},
    )
    async with browsing(lab.view) as http, chromium(http.base_url) as page:
        await page.set_viewport_size({"width": 1280, "height": 900})
        for check in (
            check_the_start_form,
            check_an_approval,
            check_a_plain_saga,
            check_a_child,
            check_a_cancel_and_a_ruling,
            check_a_functions_error,
            check_the_faults,
            check_a_forced_reset,
        ):
            with subtests.test(check.__name__):
                await check(lab, page, http)
            await lab.heal()
        with subtests.test("checkouts"):
            await check_the_report_of_checkouts(page, tmp_path)


async def start(lab, saga_id, **changes):
    await lab.client.start(Grant, Grant.example.model_copy(update=changes), id=saga_id)


async def send(page, message, data):
    await page.locator("#send select").select_option(message)
    await page.get_by_label("Data as JSON").fill(data)
    await press(page, "Send")


async def check_the_start_form(lab, page, http):
    await page.goto("/")
    form = page.get_by_role("form", name="grant, with")
    await expect(form.get_by_label("applicant")).to_have_value("Ada")
    await expect(form.get_by_label("discipline")).to_have_value("dance")
    assert await page.evaluate(MISFITS) == []
    await form.get_by_label("count").fill('"many"')
    await press(page, "Start grant")
    await said(page, re.compile("Not done: the data does not fit .*count"))

    await form.get_by_label("count").fill("2")
    await form.get_by_label("postcode").fill("01067")
    await form.get_by_label("is_urgent").select_option("true")
    await form.get_by_label("How many").fill("3")

    async def lose_answer(route):
        await route.fetch()
        await route.abort()

    await page.route("/do/start", lose_answer, times=1)
    await press(page, "Start grant")
    await said(page, "Outcome unknown")
    await page.reload()
    await expect(form).to_contain_text("The outcome of grant-1 to grant-3 is unknown")
    await expect(form.get_by_label("postcode")).to_have_value("01067")
    await press(page, "Start grant: send the same again")
    await said(page, "Nothing new: grant-1 to grant-3: 3 had been started already")
    assert (await lab.counts())["started"] == 3
    assert (await lab.saga("grant-3"))["history"][0]["data"] == {
        "applicant": "Ada",
        "discipline": "dance",
        "costs": [{"purpose": "shoes", "cents": 9000}],
        "count": 2,
        "is_urgent": True,
        "postcode": "01067",
    }

    await form.get_by_label("Saga id").fill("by-hand")
    await form.get_by_label("How many").fill("1")
    await press(page, "Start grant")
    await said(page, "Done: by-hand: applied")
    for saga_id in ("grant-1", "grant-2", "grant-3", "by-hand"):
        await lab.client.cancel(Grant, saga_id)
    await lab.settle()


async def check_an_approval(lab, page, http):
    await start(lab, "approved", applicant="<b>Bo</b>")
    await lab.saga("approved", waiting_for=["approval"])
    listing = await page.context.new_page()
    await listing.goto("/sagas?waiting_for=approval&late=off")
    await expect(listing.locator("#found tbody a")).to_have_text(["approved"])
    await expect(listing.get_by_label("late", exact=True)).not_to_be_checked()

    await page.goto("/sagas/grant/approved")
    await expect(page.locator("#request")).to_contain_text(re.compile("<b>Bo</b>.*shoes", re.S))
    assert '"applicant": "<b>Bo</b>"' in (await lab.cli("show", "approved")).out
    await send(page, "iban", '{"number": "DE02"}')
    await said(page, "Not read yet: approved has it in its inbox")
    await send(page, "verdict", '{"granted": false}')
    await said(page, "Done: approved: applied, now cancelling")
    await expect(page.locator("#heading")).to_contain_text("cancelled")
    await expect(page.get_by_role("button", name=re.compile("Send|Cancel"))).to_have_count(0)

    await expect(listing.locator("#found h2")).to_contain_text("0 found")
    await listing.reload()
    await expect(listing.get_by_label("Waiting for")).to_have_value("approval")
    await listing.close()


async def check_a_plain_saga(lab, page, http):
    await lab.client.start(Pledge, Due(cents=5), id="pledged")
    await page.goto("/sagas/pledge/pledged")
    await expect(page.get_by_role("button", name="Cancel…")).to_have_count(0)
    await send(page, "signed", "")
    await expect(page.locator("#heading")).to_contain_text("honoured")
    await expect(page.locator("#send")).to_have_count(0)
    await page.goto("/sagas?status=broken")
    await expect(page.locator("#found")).to_contain_text("no saga has 'broken' now")


async def check_a_child(lab, page, http):
    await start(lab, "parent")
    await lab.saga("parent", waiting_for=["approval"])
    crash = await lab.fault("crash", process="hall")
    await until(lambda: any(f.number == crash.number and f.ended for f in lab.view.firings()))
    await lab.fault("hold", on="tell.succeeded")
    await lab.client.send(Grant, "parent", Verdict(granted=True))
    child = "grant:parent:first"

    async def has_had(saga_id, verdict):
        rows = (await lab.view.find(saga_id))["history"]
        return any(row["verdict"] == verdict for row in rows)

    await until(lambda: has_had(child, "duplicate"))
    await lab.heal()
    await until(lambda: has_had("parent", "duplicate"))
    await page.goto("/sagas/grant/parent")
    await expect(page.locator(".sequence")).to_contain_text("crash hall")
    await expect(page.get_by_role("button", name="Cancel…")).to_have_count(0)

    await page.locator("#calls").get_by_role("link", name=child).press("Enter")
    await expect(page.locator(".sequence")).to_contain_text("pay.succeeded")
    await expect(page.locator(".sequence")).not_to_contain_text("crash")
    first_row = (await lab.view.find(child))["history"][0]
    drawn_at = float((await page.locator(".axis text").first.text_content()).removesuffix(" s"))
    assert -0.001 <= drawn_at <= first_row["committed"] - first_row["time"] + 0.001
    await press(page, "Cancel…")
    await expect(page.get_by_role("dialog")).to_contain_text("will start first again")
    await press(page, "Leave it")

    timer = await lab.fault("hold", on="resend_after", saga="parent")
    await until(lambda: any(firing.number == timer.number for firing in lab.view.firings()))
    await lab.client.send("instalment", child, Signed())
    await lab.saga("parent", status="completed")
    await lab.heal()
    await until(lambda: has_had("parent", "rejected"))
    for path in ("/sagas?search=parent", "/sagas/grant/parent", f"/sagas/instalment/{child}"):
        await page.goto(path)
        badges = page.locator("#found .tag, #heading .tag, #history .tag")
        assert not re.search("duplicate|rejected", " ".join(await badges.all_text_contents())), path
        assert await page.evaluate(MISFITS) == [], path

    await lab.fault("duplicate", on="hire.succeeded", saga="twice", times=1)
    await start(lab, "twice")
    await page.goto("/sagas?duplicate=on")
    await expect(page.locator("#found tr", has_text="twice")).to_contain_text("1 duplicate")
    await expect(page.locator("#found")).not_to_contain_text("parent")


async def check_a_cancel_and_a_ruling(lab, page, http):
    for reply in ("hire.*", "unhire.*"):
        await lab.fault("hold", on=reply, saga="ruled")
    await start(lab, "ruled")
    await page.goto("/sagas/grant/ruled")
    await press(page, "Cancel…")
    await press(page, "Go ahead")
    await expect(page.locator("#calls")).to_contain_text(
        re.compile(r"Reason: cancelled by \S+, with no reason given")
    )
    await expect(page.locator("#send")).to_have_count(0)
    await page.get_by_label("Finding").select_option("studio succeeded")
    await page.get_by_label("Evidence").fill(LINK)
    await page.get_by_label("Result as JSON").fill('{"number": [7]}')
    await press(page, "Resolve…")
    await said(page, re.compile("Not done: .*does not fit as the result of studio"))
    await page.get_by_label("Result as JSON").fill('{"number": "7"}')
    await press(page, "Resolve…")
    await press(page, "Go ahead")
    await expect(page.locator("#resolve")).to_contain_text(LINK)
    assert await page.evaluate(MISFITS) == []


async def check_a_functions_error(lab, page, http):
    await start(lab, "broken", count=0)
    await page.goto("/sagas/grant/broken")
    await expect(page.locator("#parked")).to_contain_text("ZeroDivisionError")
    await expect(page.locator("#calls")).not_to_contain_text("ZeroDivisionError")
    saved = (await http.get("/sagas/grant/broken/report")).text
    assert re.search(r"was parked</b> at [-\d]+ [:\d]+ UTC", saved) and " ago" not in saved

    await lab.stop("coordinator-1")
    await lab.start("coordinator-1", app="grants:mended")
    await lab.client.retry(Grant, "broken")
    await expect(page.locator("#calls")).to_contain_text("approval")
    await expect(page.locator("#calls")).not_to_contain_text("ZeroDivisionError")


async def check_the_faults(lab, page, http):
    await page.goto("/")
    for kind, meaning in [
        ("drop", "until cleared"),
        ("crash", "restart at once"),
        ("pause", "until released"),
    ]:
        await page.locator("#fault-do").select_option(kind)
        await expect(page.locator("#add-fault [name=for]")).to_have_attribute(
            "placeholder", meaning
        )
    kept = await lab.fault("drop", on="pay", saga="nobody")
    assert await do(http, "clear-faults", spent="on") == {"said": "Cleared: nothing"}
    for message in ("hire", "print"):
        await lab.fault("drop", on=message, saga="nobody", lasts="1ms")
    await expect(page.locator("#faults .tag", has_text="spent")).to_have_count(2)
    await press(page, "Clear the spent faults")
    await expect(page.locator("#faults tbody tr")).to_have_count(1)
    assert [armed.number for armed in lab.view.board().plan().rules] == [kept.number]


async def check_a_forced_reset(lab, page, http):
    await page.goto("/operate")
    at = (await lab.status("grant", when=lambda status: status["driving"]))["checkpoint"]
    await page.get_by_label("Last position to keep").fill(str(at))
    await page.get_by_label("even if").check()
    await press(page, "Preview…")
    await press(page, "Go ahead")
    await expect(page.locator("#records")).to_contain_text("forced")
    await expect(page.get_by_label("even if")).not_to_be_checked()


async def check_the_report_of_checkouts(page, directory):
    (directory / "checkouts.toml").write_text(CHECKOUTS)
    for package in ("checkout", "card_provider"):
        (directory / package).symlink_to(REPOSITORY / "examples" / package)
    ran = await sagalab("run", "checkouts.toml", "--report", "report.html", cwd=directory)
    assert ran.code == 0, ran
    await page.goto((directory / "report.html").as_uri())
    names = await page.locator(".row[id] h1").all_text_contents()
    assert {name.split()[0].split("-")[0] for name in names} == {"checkout", "shipment"}
    assert await page.evaluate(MISFITS) == []
