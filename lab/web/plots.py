"""Throughput and latency of the sagas that settled last."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

BUCKETS, WINDOW_S_MAX = 40, 600.0
_BUCKET_S = (1, 2, 5, WINDOW_S_MAX / BUCKETS)


class Bucket(NamedTuple):
    rate: float
    p50_s: float | None
    p99_s: float | None


class Plots(NamedTuple):
    start: float
    end: float
    sagas: int
    buckets: list[Bucket]
    peak_rate: float
    peak_s: float
    p50_s: float | None
    p99_s: float | None


def plot(settled: Sequence[Sequence[Any]]) -> Plots | None:
    """Plot each saga's (time settled, duration, ...). The plot ends at the last saga to settle, so
    it stays visible while the lab is idle.
    """
    if not settled:
        return None
    last = max(saga[0] for saga in settled)
    extent = last - min(saga[0] for saga in settled)
    width = next((s for s in _BUCKET_S if s * (BUCKETS - 1) >= extent), _BUCKET_S[-1])
    start = (math.floor(last / width) + 1 - BUCKETS) * width
    durations: list[list[float]] = [[] for _ in range(BUCKETS)]
    for moment, duration_s, *_ in settled:
        if moment >= start:
            durations[min(int((moment - start) / width), BUCKETS - 1)].append(duration_s)
    buckets = [Bucket(len(some) / width, *_percentiles(some)) for some in durations]
    shown = [duration_s for some in durations for duration_s in some]
    peaks = max(b.rate for b in buckets), max(max(b.p99_s or 0 for b in buckets), 0.001)
    return Plots(start, start + BUCKETS * width, len(shown), buckets, *peaks, *_percentiles(shown))


def _percentiles(values: list[float]) -> tuple[float | None, float | None]:
    if not values:
        return None, None
    ordered = sorted(values)
    p50, p99 = (ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.99))
    return p50, p99
