"""Timing a call by the wall clock, result allocation included."""

import statistics
import time

ROUNDS = 7
ROUND_SECONDS = 0.03


def seconds_per_call(call, wait):
    """The median over rounds of back-to-back calls. `wait(result)` blocks until the device has finished."""

    def one_round(calls):
        started = time.perf_counter()
        for _ in range(calls - 1):
            call()
        wait(call())
        return (time.perf_counter() - started) / calls

    one_round(1)
    calls = 1
    while (each := one_round(calls)) * calls < ROUND_SECONDS / 2:
        calls = max(2 * calls, min(int(ROUND_SECONDS / each), 16 * calls))
    return statistics.median(one_round(calls) for _ in range(ROUNDS if each < 0.1 else 3))
