"""A free trial that sleeps, and later versions of it."""

import os
from pathlib import Path

from pydantic import BaseModel
from workflows import HIRE, Thing, hall

from sagalab.coordinator import Flow, Workflow, upgrade
from sagalab.shared import Message


class SignedUp(Message):
    is_faulty: bool = False
    # While this file exists, the function behaves differently, as one that reads the clock does.
    fickle_file: str = ""


class Woken(Message):
    pass


class Bill(BaseModel):
    total: int = 0


class BillInCents(BaseModel):
    cents: int = 0


class Trial(Workflow, type="trial"):
    request: SignedUp
    operations = (HIRE,)
    receives = (Woken,)

    async def run(self, flow: Flow) -> Bill:
        assert not self.request.is_faulty, "a bug"
        is_changed = Path(self.request.fickle_file).is_file()
        await flow.receive("other" if is_changed else "end", Woken, timeout="1d")
        return Bill(total=7)


class Unguarded(Trial, version=2):
    async def run(self, flow: Flow) -> Bill:
        await flow.step("welcome", HIRE, Thing())
        return await Trial.run(self, flow)


class Unversioned(Unguarded, version=1):
    pass


class Guarded(Trial, version=2):
    async def run(self, flow: Flow) -> Bill:
        if flow.version >= 2:
            await flow.step("welcome", HIRE, Thing())
        return await Trial.run(self, flow)


class Hanging(Trial):
    async def run(self, flow: Flow) -> Bill:
        os.read(os.pipe()[0], 1)


class Renamed(Trial, version=2):
    async def run(self, flow: Flow) -> BillInCents:
        return BillInCents(cents=100 * (await Trial.run(self, flow)).total)


class Upgraded(Renamed):
    @staticmethod
    @upgrade(from_version=1, result=True, was=Bill)
    def in_cents(bill):
        return {"cents": 100 * bill["total"]}


app, unguarded, unversioned, guarded, hanging, renamed, upgraded = (
    [saga, hall] for saga in (Trial, Unguarded, Unversioned, Guarded, Hanging, Renamed, Upgraded)
)
