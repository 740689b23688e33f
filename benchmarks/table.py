"""The table of ops against their peers."""

import gc
import statistics
from importlib.util import find_spec

import numpy as np

from benchmarks.cases import CEILING_GOAL, DEFAULT_GOAL
from benchmarks.peers import PEERS
from benchmarks.timing import seconds_per_call

CEILING_BYTES, WORST = 1 << 28, 8


def fill_bandwidth(device):
    """Bytes a second for allocating and filling a large array; on the CPU, with every core and page faults included."""
    if device == "cuda":
        import cupy

        def fill():
            return cupy.zeros(4 * CEILING_BYTES, "uint8")

        return 4 * CEILING_BYTES / seconds_per_call([(fill, lambda _: cupy.cuda.runtime.deviceSynchronize())])[0]
    from concurrent.futures import ThreadPoolExecutor

    import opreg

    threads = opreg.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:

        def fill():
            list(pool.map(lambda part: part.fill(1), np.array_split(np.empty(CEILING_BYTES, np.uint8), threads)))

        return CEILING_BYTES / seconds_per_call([(fill, lambda _: None)])[0]


def format_seconds(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.3g} µs"


def _prepared(case, peer):
    """None where the peer has no such call, or none for this dtype."""
    try:
        call = case.through(peer)
        return call and (peer.wait(call()), call)[1]
    except (NotImplementedError, TypeError):
        return None


def report(cases, device, peer_names, framework_names):
    installed = [peer for peer in PEERS if device in peer.devices and find_spec(peer.module)]
    peers = [peer(device) for peer in installed if peer_names is None or peer.name in peer_names]
    hosts = [peer(device) for peer in installed if peer.name in framework_names]
    bandwidth = fill_bandwidth(device)
    print(f"Memory ceiling: {bandwidth / 1e9:,.0f} GB/s. Peers: {', '.join(peer.name for peer in peers) or 'none'}.\n")
    columns = ["Work", *(f"opreg, {host.name}" for host in hosts), "Fastest peer", "Ratio", "Goal", "Ceiling"]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    shortfalls = []
    for case in cases:
        gc.collect()
        rivals = {peer.name: (call, peer.wait) for peer in peers if (call := _prepared(case, peer))}
        contenders = [*((case.through_opreg(host), host.wait) for host in hosts), *rivals.values()]
        times = seconds_per_call(contenders, statistics.median if device == "cuda" else min)
        ours, theirs = times[: len(hosts)], list(zip(times[len(hosts) :], rivals, strict=True))
        share, goal = case.bytes_moved / bandwidth / ours[0], case.goal or DEFAULT_GOAL
        comparison = ["", "", f"{goal}x"]
        if theirs:
            best, name = min(theirs)
            met = best / ours[0] >= goal or (case.goal is None and share >= CEILING_GOAL)
            if not met:
                shortfalls.append((best / ours[0] / goal, f"{case.label} {best / ours[0]:.2g}x"))
            ratios = " / ".join(f"{best / seconds:.3g}x" for seconds in ours)
            comparison = [f"{name} {format_seconds(best)}", ratios, f"{goal}x" + ("" if met else " missed")]
        print(
            "| " + " | ".join([case.label, *map(format_seconds, ours), *comparison, f"{share:.0%}"]) + " |", flush=True
        )
    if shortfalls:
        print(f"\nFarthest from their goals: {'; '.join(label for _, label in sorted(shortfalls)[:WORST])}.")
