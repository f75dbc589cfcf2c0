"""Reruns the audit in the background while a page is open, so that no page waits for it."""

import asyncio
import json
import signal
import subprocess
import time

from ...shared.questions import validated
from ..audit.rules import AuditResult
from ..processes import SAGALAB
from ..processes.supervisor import send_signal
from ..scenarios.launch import environment_for
from .connection import Connection

# After an audit it pauses this many times as long as the audit took, to limit its CPU use.
_REST = 2


class Auditor:
    """Runs `sagalab audit` as a subprocess, because a large audit would block this process."""

    def __init__(self, connection: Connection) -> None:
        self.findings: AuditResult | None = None
        self.error: str | None = None
        self.time = 0.0
        self._connection = connection
        self._audited: object = None
        self._wanted: object = None
        self._asked = asyncio.Event()

    @property
    def is_current(self) -> bool:
        return self._audited == self._wanted

    def look(self, state: object) -> None:
        """`state` is anything that changes when the lab does."""
        self._wanted = state
        if self.error or not self.is_current:
            self._asked.set()

    async def run(self) -> None:
        while await self._asked.wait():
            state, began = self._wanted, time.time()
            await self._audit()
            self._audited, self.time = state, began
            self._asked.clear()
            await asyncio.sleep(_REST * (time.time() - began))

    async def _audit(self) -> None:
        process = await asyncio.create_subprocess_exec(
            *(*SAGALAB, "audit", "--json"),
            env=environment_for(self._connection.view.settings),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        try:
            out, err = await process.communicate()
        finally:
            send_signal(process, signal.SIGKILL)
            await process.wait()
        said = err.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("error: ")
        self.findings = validated(AuditResult, json.loads(out)) if out else None
        self.error = None if out else said or "the audit ended without a verdict"
