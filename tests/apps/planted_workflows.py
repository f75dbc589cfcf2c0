"""Small workflows for the explorer: sound ones, and copies of them with one bug each."""

from apps.workflows import HIRE, PAY, PRINT, TELL, Arrival, Fee, Permit, Thing, hall

from sagalab.coordinator import Abort, Flow, Outcome, StepRefused, Verdict, Workflow
from sagalab.coordinator.steps.moves import StepState
from sagalab.coordinator.steps.protocol import StepProtocol
from sagalab.shared import Message


class Asked(Message, type="asked"):
    count: int = 2


class Lines(Workflow, type="lines"):
    request: Asked
    operations = (HIRE,)

    async def run(self, flow: Flow) -> int:
        names = [f"line-{number}" for number in range(self.request.count)]
        return len(await flow.all(flow.step(name, HIRE, Thing(name=name)) for name in names))


def forgetting(key):
    class Forgetful(StepProtocol):
        def compensate(self, ctx):
            step = self.calls.steps.get(key)
            if step and step.state is StepState.SUCCEEDED:
                self.calls.change(step, state=StepState.UNDONE)
            super().compensate(ctx)

    return Forgetful


class LeavesALineUnreleased(Lines):
    protocol = forgetting("line-0")


class Fallback(Workflow, type="fallback"):
    request: Asked
    operations = (PAY,)

    async def run(self, flow: Flow) -> str:
        try:
            await flow.step("card", PAY, Fee(), timeout="30s", on_timeout="inquire")
        except StepRefused:
            await flow.step("spare", PAY, Fee(payer="us"))
            return "spare"
        return "card"


class FallsBackOnATimeout(Fallback):
    class protocol(StepProtocol):
        def on_timeout(self, ctx):
            if ctx.message.type != "timeout.card" or self.course.intends_to_cancel:
                return super().on_timeout(ctx)
            self.learn(self.calls.steps["card"], Outcome.FAILED, ctx)
            self.advance(ctx)
            return Verdict.APPLIED


class Approval(Workflow, type="approval"):
    request: Asked
    operations = (PRINT,)
    receives = (Permit, Arrival)
    example_events = (Permit(granted=True), Permit(granted=False), Arrival(gate="south"))

    async def run(self, flow: Flow) -> str:
        permit = await flow.receive("permit", Permit, timeout="3d")
        if not (permit and permit.granted):
            raise Abort("no permit")
        await flow.step("posters", PRINT, Thing(), point_of_no_return=True)
        arrival = await flow.latest("arrival", Arrival)
        return arrival.gate if arrival else "nobody"


class Announcement(Workflow, type="announcement"):
    request: Asked
    operations = (TELL,)

    async def run(self, flow: Flow) -> None:
        flow.notify("press", TELL, Thing())


class Gate(Workflow, type="gate"):
    request: Asked
    receives = (Arrival,)

    async def run(self, flow: Flow) -> str:
        await flow.correlate("pass", performer="ada")
        return (await flow.receive("arrival", Arrival)).gate


class KeepsItsKey(Gate):
    class protocol(StepProtocol):
        def advance(self, ctx):
            self.source.relatives.release_keys = lambda ctx: None
            super().advance(ctx)


class Room(Workflow, type="room"):
    request: Asked
    operations = (HIRE,)

    async def run(self, flow: Flow) -> str:
        return (await flow.step("room", HIRE, Thing())).number


class ConfirmsACancelAtOnce(Room):
    class protocol(StepProtocol):
        def handle(self, declared, *arguments):
            if (declared.part, declared.method) != ("parent", "on_cancel"):
                return super().handle(declared, *arguments)
            self.source.parent.tell(Room._as_child.undone, arguments[-1])
            return Verdict.APPLIED


class Posters(Workflow, type="room"):
    request: Asked
    operations = (PRINT,)

    async def run(self, flow: Flow) -> str:
        await flow.step("posters", PRINT, Thing(), point_of_no_return=True)
        return "printed"


def parent_of(child):
    class Parent(Workflow, type="tour"):
        request: Asked
        children = (child,)

        async def run(self, flow: Flow) -> str:
            number = await flow.child("guest", child, Asked())
            await flow.sleep("rest", "1h")
            return number

    return Parent


Tour = parent_of(Room)
TourWithAHastyChild = parent_of(ConfirmsACancelAtOnce)
TourWithAnIrreversibleChild = parent_of(Posters)


class ForgetsItsChild(Tour):
    protocol = forgetting("guest")


class NeverReleasesItsChild(Tour):
    class protocol(StepProtocol):
        def handle(self, declared, *arguments):
            self.source.relatives.release_child = lambda child, ctx: None
            return super().handle(declared, *arguments)

        def on_keyed_deadline(self, name, ctx):
            self.source.relatives.release_child = lambda child, ctx: None
            return super().on_keyed_deadline(name, ctx)


class Parks(Room):
    async def run(self, flow: Flow) -> str:
        ticket = await flow.step("room", HIRE, Thing())
        return {"t-2": "second"}[ticket.number]


class TellsWhoWasFirst(Workflow, type="race"):
    request: Asked
    operations = (TELL,)

    async def run(self, flow: Flow) -> None:
        finished = []

        async def runner(name):
            await flow.sleep(name, "1s")
            finished.append(name)

        await flow.all(runner(name) for name in ("hare", "tortoise"))
        await flow.sleep("ceremony", "1s")
        flow.notify("winner", TELL, Thing(name=finished[0]))


hasty = [TourWithAHastyChild, ConfirmsACancelAtOnce, hall]
