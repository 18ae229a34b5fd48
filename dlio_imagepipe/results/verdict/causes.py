"""Why a run missed its threshold. Each function tests one cause, and the first that fits decides."""

import math

import numpy as np

from ...core import units
from .. import wording
from ..summary import Verdict
from .slowest_rank import BUSY, NOTABLE, SlowestRank

_EXPLAINS = 0.5  # a cause is named when it accounts for this share of the time in question
_STRAGGLER_WAIT, _STRAGGLER_COST = 3.0, 1.5
_IDLE_CORES = 0.7  # a loader that uses fewer counts as idle; one that is bound by the GIL uses about 1
_MANY_RETRIES = 0.01  # of the requests
_DIAGNOSE = "task=diagnose"


def find_cause(slow: SlowestRank) -> Verdict:
    verdict = (
        _checkpoints(slow)
        or _throttling(slow)
        or _step_loop(slow)
        or _transfer(slow)
        or (slow.fills_its_cores and _full_cores(slow, slow.waited()))
        or _retries(slow)
        or _decode_threads(slow)
        or _preprocessing(slow)
        or _starvation(slow)
        or _straggler(slow)
        or (_untimed_storage(slow) if math.isnan(slow.row.io) else _storage(slow))
        or _serial_work(slow)
        or Verdict(
            "No verdict: neither reads nor CPU use explain the wait.", [slow.waited(), slow.cpu_use()], _DIAGNOSE
        )
    )
    verdict.evidence += slow.cpu_limits()
    if verdict.bottleneck == "cpu":
        verdict.evidence += wording.binding(slow.host)
    return verdict


def _checkpoints(slow: SlowestRank) -> Verdict | None:
    if slow.result.au_percent is None or slow.row.running_checkpoint < _EXPLAINS * slow.lost:
        return None
    headline = "Storage-bound in checkpoints: training stands still while they are written."
    took = f"They took {slow.share(slow.row.running_checkpoint)} of the time, data waits {slow.share(slow.wait)}."
    return Verdict(headline, [took], "workload.workflow.checkpoint=false", "storage")


def _throttling(slow: SlowestRank) -> Verdict | None:
    if slow.row.throttled < max(_EXPLAINS * slow.lost, NOTABLE * slow.row.wall):
        return None
    headline = "CPU-bound: a cgroup's CPU quota throttles the job."
    return Verdict(headline, [slow.waited(), slow.cpu_use()], slow.override_for_less_cpu(), "cpu", contended=True)


def _step_loop(slow: SlowestRank) -> Verdict | None:
    """For time lost outside waits for data. All ranks' waits are summed, since each one holds up the barrier."""
    if slow.waits.sum() >= _EXPLAINS * slow.lost:
        return None
    barrier = float(slow.ranks.running_barrier.mean())
    other = max(slow.lost - slow.wait - slow.row.running_barrier - slow.row.running_checkpoint, 0.0)
    took = (
        f"Barriers took {slow.share(barrier)} of the time, late wake-ups and bookkeeping "
        f"{slow.share(other)}, and waits for data at most {slow.share(slow.wait)}."
    )
    if slow.fills_its_cores and slow.setup.reads_storage:
        return _full_cores(slow, took)
    if barrier >= other:
        return Verdict("Synchronisation-bound: accelerators wait for each other.", [took], _DIAGNOSE, "sync")
    if slow.has_competitors and slow.cores_are_full:
        return _other_programs(slow, took)
    return Verdict("CPU-bound: the step loop itself does not keep up.", [took], _DIAGNOSE, "cpu")


def _transfer(slow: SlowestRank) -> Verdict | None:
    if slow.row.transfer <= _EXPLAINS * slow.row.wait:
        return None
    copies = f"Copies that no step hid made {100 * slow.row.transfer / slow.row.wait:.0f}% of all waits."
    headline = "Transfer-bound: copies to the GPU."
    return Verdict(headline, [slow.waited(), copies], "workload.reader.dtype=uint8", "transfer")


def _retries(slow: SlowestRank) -> Verdict | None:
    """Many threads can back off unnoticed, so a notable share of the requests must have failed too."""
    row, requests = slow.row, slow.result.requests
    if not requests or row.retries < _MANY_RETRIES * row.requests or row.backoff < _EXPLAINS * slow.wait:
        return None
    failed = (
        f"Of {requests.count:,} requests, {requests.throttled:,} were throttled and {requests.retries:,} retried. "
        f"That rank's threads backed off for {units.duration(row.backoff)} in all."
    )
    if requests.throttled < _EXPLAINS * requests.retries:
        headline = "Storage-bound: requests fail and are retried. Check the network and the servers."
        return Verdict(headline, [slow.waited(), failed], None, "storage")
    advice = "More threads cannot help. Spread the data over more prefixes, or raise the store's limit."
    return Verdict("Storage-bound: the object store throttles.", [slow.waited(), failed, advice], None, "storage")


def _decode_threads(slow: SlowestRank) -> Verdict | None:
    threads, row = slow.setup.computation_threads, slow.row
    if not threads or threads >= row.cores or not row.decode_cpu >= BUSY * threads * row.wall:
        return None
    headline = f"CPU-bound: {units.count(threads, 'decode thread')} on {units.count(row.cores, 'core')}."
    evidence = [slow.waited(), f"Each was busy for {slow.share_of_wall(row.decode_cpu / threads)} of the time."]
    return Verdict(headline, evidence, slow.override_threads("computation_threads", math.floor(row.cores)), "cpu")


def _preprocessing(slow: SlowestRank) -> Verdict | None:
    threads = slow.setup.computation_threads or max(math.floor(slow.row.cores), 1)
    seconds = slow.setup.preprocess_seconds * slow.row.samples / threads
    if not seconds or seconds < _EXPLAINS * slow.row.wall:
        return None
    fills = f"reader.preprocess_time fills {units.count(threads, 'thread')} for {slow.share_of_wall(seconds)} of it."
    override = slow.override_threads("computation_threads", 2 * threads)
    return Verdict("CPU-bound in the emulated preprocessing.", [slow.waited(), fills], override, "cpu")


def _starvation(slow: SlowestRank) -> Verdict | None:
    """Full cores make reads seem slow too. Blame the CPU, unless read threads are busier than decode threads."""
    wanted = slow.row.cpu + slow.row.queued
    if not slow.cores_are_full or not wanted >= _EXPLAINS * slow.wait:
        return None
    if slow.blocked[slow.rank] / (_reading_threads(slow) or 1) > wanted / (slow.setup.computation_threads or 1):
        return None
    return (_other_programs if slow.has_competitors else _full_cores)(slow, slow.waited())


def _straggler(slow: SlowestRank) -> Verdict | None:
    ranks, rank = slow.ranks, slow.rank
    if len(ranks) == 1:
        return None
    # Of two nearly equal ranks only the slower waits, so its samples must also take longer to load.
    costs = slow.blocked + np.nan_to_num(ranks.io_cpu) + np.nan_to_num(ranks.decode_cpu)
    if np.isnan(costs).any():
        costs = ranks.first_wait
    usual_wait, usual_cost = (float(np.median(np.delete(values, rank))) for values in (slow.waits, costs))
    if slow.wait < _STRAGGLER_WAIT * usual_wait or not costs[rank] > _STRAGGLER_COST * usual_cost > 0:
        return None
    slower = (
        f"It waited for data for {slow.share(slow.wait)} of the time, the others for {slow.share(usual_wait)}, and its "
        f"samples took {units.number(costs[rank] / usual_cost)} times as long to load. "
        "Check that host's path to the storage."
    )
    return Verdict(
        f"One slow rank: rank {rank} on {slow.host.name} holds the others back.", [slower], _DIAGNOSE, "sync"
    )


def _untimed_storage(slow: SlowestRank) -> Verdict | None:
    row = slow.row
    if slow.result.cache == "warm" or row.cpu + row.queued >= _IDLE_CORES * min(row.cores, 1) * row.wall:
        return None
    evidence = [slow.waited(), slow.cpu_use(), "This loader does not time its reads."]
    return Verdict("Storage-bound: the loader idles on reads.", evidence, _DIAGNOSE, "storage")


def _storage(slow: SlowestRank) -> Verdict | None:
    if slow.blocked[slow.rank] < _EXPLAINS * slow.wait:
        return None
    depth, timed = slow.row.io / slow.row.wall, slow.summary.histograms
    calls = {"open": timed.open, "read": timed.read}
    medians = ", ".join(f"{name} {units.duration(each.p50_seconds)}" for name, each in calls.items() if each)
    in_flight = f"Opens and reads in flight: {units.number(depth)} on average{medians and '; median '}{medians}."
    evidence, override = [slow.waited(), in_flight, slow.cpu_use()], None
    if key := slow.setup.read_setting:
        override = slow.override_threads(key, 2 * max(_reading_threads(slow) or 0, math.ceil(depth)))
    else:
        evidence.append("This loader reads these files one at a time, so more threads cannot help. More ranks can.")
    rate = wording.per_second(np.nansum(slow.ranks.bytes_read) / slow.summary.seconds)
    return Verdict(f"Storage-bound: reads deliver {rate}.", evidence, override, "storage")


def _serial_work(slow: SlowestRank) -> Verdict | None:
    if slow.row.cpu + slow.row.queued < _EXPLAINS * slow.wait:
        return None
    evidence = [slow.waited(), slow.cpu_use(), f"{slow.queueing()} One thread or lock may set the pace."]
    headline = "CPU-bound, although the loader did not fill its cores."
    return Verdict(headline, evidence, slow.override_for_less_cpu(), "cpu")


def _full_cores(slow: SlowestRank, symptom: str) -> Verdict:
    setup, row = slow.setup, slow.row
    headline = f"CPU-bound: loading fills {units.count(setup.cores, 'core')}."
    if row.compute and not setup.shrunk_by:
        needs, has = (cores / setup.accelerators_per_rank for cores in (row.cpu / row.compute, row.cores))
        headline = f"CPU-bound: needs {units.count(needs, 'core')} an accelerator and has {units.number(has)}."
    return Verdict(headline, [symptom, slow.cpu_use()], slow.override_for_less_cpu(), "cpu")


def _other_programs(slow: SlowestRank, symptom: str) -> Verdict:
    headline = "CPU-bound: other programs take the cores. Repeat the run on an idle client."
    evidence = [symptom, slow.cpu_use(), slow.queueing()]
    return Verdict(headline, evidence, slow.override_for_less_cpu(), "cpu", contended=True)


def _reading_threads(slow: SlowestRank) -> int | None:
    setup = slow.setup
    return setup.computation_threads if setup.read_setting == "computation_threads" else setup.read_threads
