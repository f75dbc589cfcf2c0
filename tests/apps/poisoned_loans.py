"""The library's loan with bugs that only some titles and remarks meet, and with them mended."""

import time

from library import LEND, NOTIFY, Book, Loan, post, shelf

from sagalab.coordinator import on, step
from sagalab.shared import Message


class Remark(Message, type="remark"):
    text: str = ""


class Mended(Loan, on_error="park"):
    remarks: list[str] = []

    @on(Remark, after_end=True)
    def on_remark(self, event, ctx):
        self.remarks.append(event.text)


class Poisoned(Mended):
    @step(LEND)
    def book(self) -> Book:
        if self.request.title == "breaks the start":
            raise LookupError("no such shelf")
        return Book(title=self.request.title)

    @step(NOTIFY, after="book")
    def notice(self) -> Book:
        if self.request.title == "hangs":
            time.sleep(3600)
        return Book(title=self.request.title, copies=1 / len(self.request.title))

    def on_remark(self, event, ctx):
        assert event.text != "rude", "a rude remark"
        super().on_remark(event, ctx)


class Stalling(Poisoned, on_error="stall"):
    pass


mended, poisoned, stalling = ([saga, shelf, post] for saga in (Mended, Poisoned, Stalling))
