"""The story of a library: one release leaves sagas in every state, and today's code ends them.

test_upgrade.py plays both halves. record.py keeps what the first leaves, for test_released.py.
"""

from harness import until
from released.deployment import Deployment
from released.lending import STAMP, Course, Loan, Note, Remark, Requested, Study
from released.patrons import Card, Renew, Term
from tables import rows

from sagalab.coordinator import Key
from sagalab.shared.jetstream.registry import read_entries
from sagalab.shared.wire.envelope import Envelope

NOTES = ["second", "first", "second", "third"]
YEARLY = ("schedule", "start", "yearly", "--due", "2020-01-01T00:00")
# By the first release that has it: how each saga is left, and how it ends.
SAGAS = {
    "0.1.0": {
        "trimmed": ("pending", "completed"),
        "also-trimmed": ("pending", "completed"),
        "open": ("pending", "completed"),
        "escalated": ("cancelling escalated", "cancelled"),
        "disputed": ("pending escalated disputed", "completed"),
        "fine": ("open", "completed"),
        # That release could not park a saga, so this one stalls its type.
        "parked": ("open", "completed"),
    },
    "0.2.0": {
        "parked": ("pending parked", "completed"),
        "course": ("pending", "completed"),
        "course:course:copy": ("pending", "completed"),
        "study": ("pending", "completed"),
        "thesis": ("pending escalated parked", "completed"),
    },
    "0.3.0": {
        "pruned": ("completed", "completed"),
        "card": ("pending", "completed"),
        "terminated": ("terminated", "terminated"),
        "terminating": ("terminating escalated", "terminated"),
        "ordered": ("pending", "completed"),
        "unwanted": ("cancelling escalated", "cancelled"),
        "entry-ordered": ("completed", "completed"),
        "entry-unwanted": ("completed", "completed"),
        "yearly-2020-01-01T00:00:00Z": ("completed", "completed"),
        "from-the-outbox": (None, "completed"),
    },
}
TYPES = {
    "0.1.0": ["loan", "fine"],
    "0.2.0": ["course", "copy", "study", "thesis"],
    "0.3.0": ["card", "acquisition", "entry", "inventory"],
}


def in_words(saga):
    flags = [flag for flag in ("escalated", "disputed", "parked") if saga[flag]]
    return " ".join([saga["status"], *flags])


class Library:
    def __init__(self, release, folder, stack, **settings):
        self._release = release
        self._module = "released.patrons" if self.has("0.3.0") else "released.lending"
        self.types = [name for first, names in TYPES.items() if self.has(first) for name in names]
        self._participants = ["shelf", "desk", *(["office"] if self.has("0.3.0") else [])]
        self._sagas = {
            saga_id: states
            for first, sagas in SAGAS.items()
            if self.has(first)
            for saga_id, states in sagas.items()
        }
        deadlines = {"inquire_after": "300ms", "escalate_after": "300ms"}
        # A record is opened years later, when any timeout would be overdue.
        deadlines |= {"remind_after": "1h"} if self.has("0.3.0") else {"timeout": "1h"}
        settings |= {"park": ["loan"]} if self.has("0.2.0") else {}
        settings |= {"partitions": {"card": 2}} if self.has("0.3.0") else {}
        self.deployment = Deployment(
            folder, stack, app=f"{self._module}:app", lease="3s", deadlines=deadlines, **settings
        )
        self.deployment.environment["STORED_BY"] = release

    def has(self, release):
        """Whether the release that leaves the sagas is this one or a later one."""
        return [*map(int, self._release.split("."))] >= [*map(int, release.split("."))]

    async def leave_sagas(self):
        """The processes are still running afterwards, but for the post office, which is down."""
        deployment, folder = self.deployment, self.deployment.folder

        async def are_registered():
            async with deployment.client() as client:
                return {*self.types} <= (await read_entries(client.broker)).sagas.keys()

        async def have_sent_mail():
            sagas = await deployment.stored("holder")
            ids = {"open", "escalated", "disputed", "trimmed", "course:course:copy", "study"}
            have = {saga_id for saga_id, saga in sagas.items() if "mail" in saga["waiting_for"]}
            return have >= ids & self._sagas.keys()

        async def are_left():
            return await self.states("holder") == self.left

        await deployment.start_broker()
        deployment.serve("holder", "coordinator")
        for name in self._participants:
            deployment.serve(name, name)
        await until(are_registered)
        deployment.run(self._module)
        await until(have_sent_mail)
        assert (await deployment.cli("cancel", "escalated")).code == 0
        about = {"subject": "disputed", "operationid": "loan/disputed/stamp"}
        denial = Envelope(id="denial", source="desk", type=STAMP.failed.message_type, **about)
        async with deployment.client() as client:
            await client.broker.js.publish(client.broker.names.log("loan").subject, denial.encode())
        if self.has("0.3.0"):
            office, desk = folder / "office" / "office.db", folder / "desk" / "desk.db"
            failing = "SELECT 1 FROM operations WHERE last_error IS NOT NULL"
            await until(lambda: len(rows(office, failing)) == 2)
            for command in (("cancel", "unwanted"), ("schedule", "pause", "yearly"), YEARLY):
                assert (await deployment.cli(*command)).code == 0
            await until(lambda: rows(office, "SELECT 1 FROM operations WHERE is_unwanted"))
            await until(lambda: rows(office, "SELECT 1 FROM sagalab_kept_events"))
            await until(lambda: rows(office, "SELECT 1 FROM sagalab_outbox WHERE verdict > ''"))
            await until(lambda: rows(desk, "SELECT 1 FROM operations WHERE pruned IS NOT NULL"))
        await until(are_left)

    async def stop(self):
        await self.deployment.stop("holder")
        await self.deployment.stop()
        if self.has("0.3.0"):
            self.deployment.run(self._module, "while all is stopped")

    @property
    def left(self):
        return {saga_id: left for saga_id, (left, _) in self._sagas.items() if left}

    async def states(self, directory):
        sagas = await self.deployment.stored(directory)
        return {saga_id: in_words(saga) for saga_id, saga in sagas.items()}

    async def replay_finds_nothing(self, directory, *types):
        for saga_type in types or self.types:
            command = ("replay", saga_type, "--dir", directory, "--seeds", 1)
            ran = await self.deployment.todays_cli(*command)
            assert (ran.code, ran.json["records"] > 0) == (0, True), ran.out

    async def start(self):
        """In the changelog's order. The post office stays down."""

        async def have_no_backlog():
            found = (await self.deployment.cli("status")).json["participants"]
            ours = [found[name] for name in self._participants]
            return all(one["answers"] and not one["backlog"] for one in ours)

        for name in self._participants:
            self.deployment.serve(name, name, SUPPLIER_IS_UP="yes")
        await until(have_no_backlog)
        self.deployment.serve("holder", "coordinator")

    async def end_sagas(self):
        deployment = self.deployment

        async def only_the_bugs_are_problems():
            ran = await deployment.cli("status", "--check")
            found = sorted(problem.partition(";")[0] for problem in ran.json["problems"])
            return (ran.code, found) == (1, bugs)

        async def audited():
            ran = await deployment.cli("audit")  # It fails while a short lease has lapsed.
            return ran.out and ran.json

        bugs = ["loan: 1 parked", "thesis: 1 parked"]
        if not self.has("0.2.0"):
            bugs = ["fine is stalled: AssertionError: a rude remark"]
        deployment.serve("post", "post")
        await until(only_the_bugs_are_problems)
        audit = await until(audited)
        assert (audit["verdict"], audit["violations"]) == ("undecided", [])

        await deployment.stop("holder")
        deployment.environment["MENDED"] = "yes"
        deployment.serve("holder", "coordinator")
        async with deployment.client() as client:
            await until(lambda: client.checkpoints("loan").show())
            await self._end_loans(client)
            if self.has("0.2.0"):
                await self._end_workflows(client)
            if self.has("0.3.0"):
                await self._end_patrons(client)
            await self.until_all_have_ended(client)

    async def until_all_have_ended(self, client):
        ends = {saga_id: end for saga_id, (_, end) in self._sagas.items()}

        async def have_ended():
            ran = await self.deployment.cli("list")
            return ran.out and {saga["id"]: in_words(saga) for saga in ran.json["sagas"]} == ends

        async def passes(*command):
            return (await self.deployment.cli(*command)).code == 0

        await until(have_ended)
        await until(lambda: passes("status", "--check"))
        await until(lambda: passes("audit"))
        if self.has("0.2.0"):
            assert await client.result(Study, "study") == NOTES

    async def _end_loans(self, client):
        assert (await client.get(Loan, "open")).state == {"request": {}, "remindTimes": 7}
        assert (await client.start(Loan, Requested(), id="open")).verdict == "duplicate"
        ruling = await client.resolve("loan", "disputed", "stamp", "succeeded", evidence="seen")
        assert ruling.accepted

    async def _end_workflows(self, client):
        async def waits_for_a_note():
            return "note-2" in (await client.get(Study, "study")).waiting_for

        assert (await client.send(Course, Key(room="B12"), Remark())).accepted
        await client.send(Study, "study", Remark())
        await until(waits_for_a_note)
        await client.send(Study, "study", Note(text="third"))

    async def _end_patrons(self, client):
        cli, patron = self.deployment.cli, Key(patron="card")
        card = await client.get(Card, "card")
        assert (card.round, card.labels) == (3, {"branch": "card"})
        assert card.kept == ["stamp", "stamp@r2", "stamp@r3"]
        assert await client.ask(Card, patron, Renew(), message_id="second") == Term(round=3)
        assert await client.ask(Card, patron, Renew(), message_id="third") == Term(round=4)
        await client.send(Card, patron, Remark())
        assert await client.result(Card, "card") == 4

        assert (await client.get(Card, "pruned")).pruned
        assert (await client.start(Card, Requested(), id="pruned")).verdict == "duplicate"
        assert (await client.get(Card, "terminated")).kept == ["stamp"]
        labelled = (await cli("list", "--label", "branch=closed")).json["sagas"]
        assert [saga["id"] for saga in labelled] == ["terminated"]

        assert (await cli(*YEARLY)).code == 0  # That time has had its saga, and gets no second.
        (yearly,) = (await cli("schedule", "list")).json
        assert yearly["state"] == "paused"
        assert [run["outcome"] for run in yearly["recent"]] == ["ended as completed"]
        rejected = (await cli("outbox", "office")).json["latest_rejected"]
        assert [(entry["id"], entry["message"]) for entry in rejected] == [("pruned", "remark")]
