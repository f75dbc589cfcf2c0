"""An order, and later releases of it that would decide old orders otherwise."""

from studios import BILL, DEPOSIT, Fee, participants

from sagalab.coordinator import Abort, Flow, Workflow
from sagalab.shared import Message


class Ordered(Message, type="ordered"):
    is_broken: bool = False


class Packed(Message, type="packed"):
    pass


class Order(Workflow, type="order"):
    request: Ordered
    operations = (DEPOSIT, BILL)
    receives = (Packed,)

    async def run(self, flow: Flow) -> int:
        await self.prepare(flow)
        await flow.step("deposit", DEPOSIT, Fee(amount_cents=20_00))
        if not await flow.receive("packed", Packed, timeout=self.patience()):
            raise Abort("it was never packed")
        await flow.step("bill", BILL, Fee(amount_cents=99_00 if flow.version >= 2 else 80_00))
        return flow.version

    async def prepare(self, flow: Flow) -> None:
        if self.request.is_broken:
            raise ValueError("a bug")

    def patience(self) -> str:
        return "30s"


class WithToll(Order):
    async def prepare(self, flow: Flow) -> None:
        await flow.step("toll", BILL, Fee(amount_cents=5_00))


class MorePatient(Order):
    def patience(self) -> str:
        return "30d"


class Mended(Order):
    async def prepare(self, flow: Flow) -> None:
        pass


class Dearer(Order, version=2):
    pass


app = [Order, *participants]
with_toll = [WithToll, *participants]
more_patient = [MorePatient, *participants]
mended = [Mended, *participants]
dearer = [Dearer, *participants]
