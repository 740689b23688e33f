"""Timing a call by the wall clock, result allocation included."""

import time

ROUNDS, ROUND_SECONDS, PAUSE_SECONDS = 11, 0.03, 0.01
SLOW_ROUNDS, SLOW_SECONDS = 3, 0.4


def hurry():
    """Fewer and shorter rounds from here on, for a survey of many rows."""
    global ROUNDS, ROUND_SECONDS, PAUSE_SECONDS, SLOW_ROUNDS
    ROUNDS, ROUND_SECONDS, PAUSE_SECONDS, SLOW_ROUNDS = 5, 0.006, 0.001, 1


def _one_round(call, wait, calls):
    started = time.perf_counter()
    for _ in range(calls - 1):
        call()
    wait(call())
    return (time.perf_counter() - started) / calls


def _calls_per_round(call, wait):
    _one_round(call, wait, 1)
    calls = 1
    while (each := _one_round(call, wait, calls)) * calls < ROUND_SECONDS / 2:
        calls = max(2 * calls, min(int(ROUND_SECONDS / each), 16 * calls))
    return calls, each


def seconds_per_call(contenders, summary=min):
    """For each (call, wait), a summary of rounds of back-to-back calls. `wait(result)` lets the device finish.

    The contenders take turns, so that a machine whose speed drifts treats them alike. On a shared CPU, interference
    only adds time, so the best round is the steadiest figure.
    """
    calls, estimates = zip(*(_calls_per_round(*contender) for contender in contenders), strict=True)
    rounds = [[] for _ in contenders]
    for turn in range(ROUNDS):
        for contender, count, estimate, times in zip(contenders, calls, estimates, rounds, strict=True):
            if turn < SLOW_ROUNDS or estimate < SLOW_SECONDS:
                # The last contender leaves threads spinning, and caches and free pages cold.
                time.sleep(PAUSE_SECONDS)
                if estimate < SLOW_SECONDS / 4:
                    _one_round(*contender, count)
                times.append(_one_round(*contender, count))
    return [summary(times) for times in rounds]
