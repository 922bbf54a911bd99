from types import SimpleNamespace

import pytest

from hcol.engine.executors import TASK_SIZE, OnCluster


@pytest.mark.parametrize(
    ("threads", "count", "most_tasks"), [(2, 3, 3), (1000, 900, 900), (1000, 100_000, 10_000)]
)
def test_tasks_hold_each_item_once_and_reach_every_thread(threads, count, most_tasks):
    batches = list(
        OnCluster(None, None, SimpleNamespace(threads=threads))._batches(range(count), count)
    )
    assert [item for batch in batches for item in batch] == list(range(count))
    assert min(threads, count) <= len(batches) <= most_tasks
    assert max(map(len, batches)) <= TASK_SIZE
