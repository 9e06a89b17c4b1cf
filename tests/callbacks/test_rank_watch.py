"""How a missing rank is told. tests/runtime has the runs in which one really goes missing."""

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from lit_dppo.callbacks.rank_watch import Attendance, Heartbeat, collectives_started
from lit_dppo.distributed.ranks import Ranks


def after(ticks, collectives):
    """`collectives` gives the ranks' counts at a tick. A tick is 2 seconds."""
    attendance = Attendance(3)
    for tick in range(1, ticks + 1):
        attendance.tick([Heartbeat(tick, count) for count in collectives(tick)])
    return attendance


def test_the_rank_that_has_not_joined_a_collective_is_late_once_patience_runs_out():
    assert after(15, lambda _: [8, 7, 8]).late(patience=30) == []
    assert after(16, lambda _: [8, 7, 8]).late(patience=30) == [1]
    assert after(16, lambda _: [7, 7, 8]).late(patience=30) == [0, 1]


def test_no_rank_is_late_while_all_work_or_all_go_on():
    assert after(100, lambda _: [8, 8, 8]).late(patience=30) == []
    assert after(100, lambda tick: [tick + 1, tick, tick + 1]).late(patience=30) == []


def test_a_rank_is_silent_after_16_seconds_without_a_heartbeat():
    attendance = Attendance(2)
    found = []
    for tick in range(1, 10):
        attendance.tick([Heartbeat(tick), Heartbeat(1)])
        found.append(attendance.silent())
    assert found == [[]] * 8 + [[1]]


def test_torch_counts_the_all_reduce_in_backward():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        ranks = Ranks()
        model = DistributedDataParallel(torch.nn.Linear(1, 1))
        loss = model(torch.ones(1)).sum()
        before = collectives_started(ranks)
        loss.backward()
        assert collectives_started(ranks) == before + 1
        distributed.barrier()
        assert collectives_started(ranks) == before + 2
    finally:
        distributed.destroy_process_group()
