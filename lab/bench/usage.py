"""What a lab's processes use of CPU, memory and disk."""

from pathlib import Path

import psutil

from ...shared.database import reading, used_bytes
from ...shared.partitions import PARTITIONS_MAX
from ..scenarios.launch import RunningLab


def stored_bytes(lab: RunningLab, saga_type: str) -> int:
    """Of one store for each partition."""

    def used(store: Path) -> int:
        with reading(store) as db:
            return used_bytes(db)

    copies = (lab.directory.stores(saga_type, number) for number in range(PARTITIONS_MAX))
    return sum(max(map(used, stores), default=0) for stores in copies)


def _processes(lab: RunningLab) -> dict[str, psutil.Process]:
    return {name: psutil.Process(c.pid) for name, c in lab.supervisor.children.items() if c.pid}


def cpu_s(lab: RunningLab) -> dict[str, float]:
    processes = {**_processes(lab), "client": psutil.Process()}
    return {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}


def memory_mb(lab: RunningLab) -> dict[str, int]:
    return {name: round(p.memory_info().rss / 1e6) for name, p in _processes(lab).items()}
