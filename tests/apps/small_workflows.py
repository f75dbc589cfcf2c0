"""For tests that give each case a small function of its own."""

from sagalab.coordinator import Resolve, Workflow
from sagalab.coordinator.testing import SagaFixture, reply
from sagalab.shared import Message

from .workflows import HIRE, PAY, PRINT, TELL, Arrival, Permit, Thing


class Go(Message, type="go"):
    pass


def workflow(function, name="w", version=1, **attributes):
    """A workflow class around `async def function(flow)`."""

    async def run(self, flow) -> object:
        return await function(flow)

    members = {"operations": (HIRE, PAY, PRINT, TELL), "receives": (Permit, Arrival), **attributes}
    members |= {"run": run, "__annotations__": {"request": Go}, "__module__": __name__}
    return type(Workflow)("W", (Workflow,), members, type=name, version=version, timeout="2s")


def started(function, **attributes):
    return SagaFixture(workflow(function, **attributes)).when(Go())


def hire(flow, key, **options):
    return flow.step(key, HIRE, Thing(name=key), **options)


def no_return(flow, key="print"):
    return flow.step(key, PRINT, Thing(), point_of_no_return=True)


def ok(key, kind=HIRE):
    return reply(kind.succeeded, step=key)


def no(key, kind=HIRE):
    return reply(kind.failed, step=key)


def ruling(key, outcome, evidence="seen"):
    return Resolve(step=key, outcome=outcome, evidence=evidence)


def keys_sent(saga):
    return [command.operation_id.split("/", 2)[2] for command in saga.sent]
