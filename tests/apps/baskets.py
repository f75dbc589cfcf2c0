"""A saga, and edits of it, for replays. `app` is the one that is deployed."""

import logging
import os
import random
import time
import uuid
from datetime import datetime

from pydantic import BaseModel

from sagalab.coordinator import Saga, Standing, deadline, on, upgrade
from sagalab.shared import Message, Operation


class Added(Message):
    cents: int = 100
    gift_for: str = "nobody"


class Closed(Message):
    pass


class Bill(BaseModel):
    cents: int
    memo: str = ""


BILL = Operation("till", "bill", Bill)


class Rules(Saga):
    @on(Added, starts=True, repeats=True)
    def added(self, event, ctx):
        self.add(event.cents)
        ctx.schedule("idle")

    @on(Closed)
    def closed(self, event, ctx):
        if (bill := self.bill()).cents:
            ctx.send(BILL, bill)
        ctx.end()

    @deadline("idle", after="1h")
    def idle(self, ctx):
        ctx.end("abandoned")


class Basket(Rules, type="basket"):
    total: int = 0

    def add(self, cents):
        self.total += cents

    def bill(self):
        return Bill(cents=self.total)


class Renamed(Rules, type="basket"):
    cents: int = 0

    def add(self, cents):
        self.cents += cents

    def bill(self):
        return Bill(cents=self.cents)


class Upgraded(Renamed, version=2):
    @staticmethod
    @upgrade(from_version=1)
    def rename(state):
        return {"cents": state["total"]}


class WronglyUpgraded(Renamed, version=2):
    @staticmethod
    @upgrade(from_version=1)
    def rename(state):
        return {"cents": state["total"] // 100}


class Counting(Basket):
    items: int = 0

    def add(self, cents):
        super().add(cents)
        self.items += 1


class ThirdItemFree(Counting):
    def add(self, cents):
        super().add(0 if self.items == 2 else cents)


class NeedsItsNewField(Counting):
    def bill(self):
        return Bill(cents=self.total // self.items * self.items)


class BillWithCurrency(Bill):
    currency: str = "EUR"


class Currency(Basket):
    operations = (Operation("till", "bill", BillWithCurrency),)

    def closed(self, event, ctx):
        ctx.send(self.operations[0], BillWithCurrency(cents=self.total))
        ctx.end()


class Surcharge(Basket):
    def bill(self):
        print("a handler may print")
        return Bill(cents=self.total + (self.total > 100))


class Patient(Basket):
    def added(self, event, ctx):
        self.add(event.cents)
        ctx.schedule("idle", times=2)


class Shopping(Basket):
    def standing(self):
        return Standing(status="shopping")


class Rerouted(Basket):
    @on(Added, by="gift_for", starts=True, repeats=True)
    def added(self, event, ctx):
        pass


class Raises(Basket):
    def bill(self):
        raise LookupError("no price list")


class Hangs(Basket):
    def bill(self):
        while self.total > 100:
            time.sleep(0.01)
        return super().bill()


class Dies(Basket):
    def bill(self):
        os._exit(0)


class ReadsTheClock(Basket):
    def bill(self):
        return Bill(cents=self.total * (datetime.now().year > 2000))


class ReadsTheTime(Basket):
    def bill(self):
        return Bill(cents=self.total * (time.time() > 0))


class Gambles(Basket):
    def bill(self):
        return Bill(cents=self.total * (random.randint(1, 6) > 0))


class MakesAnId(Basket):
    def bill(self):
        return Bill(cents=self.total * bool(uuid.uuid4()))


class LogsAndSeeds(Basket):
    def bill(self):
        logging.getLogger("baskets").warning("drew %s", random.Random(self.total).random())
        return super().bill()


class KeepsASet(Basket):
    tags: set[str] = set()

    def add(self, cents):
        super().add(cents)
        self.tags |= {f"{letter}{cents}" for letter in "abcdefgh"}


class IteratesASet(KeepsASet):
    def bill(self):
        return Bill(cents=self.total, memo=",".join(self.tags))


app = [Basket]
surcharge = [Surcharge]
