import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from library_helpers import batches, image_tree, joined, numbered_files
from scipy.stats import chisquare

from dlio_imagepipe import DataError, ImagePipe, _engine
from dlio_imagepipe import transforms as T
from dlio_imagepipe.dataset.index import Index
from dlio_imagepipe.dataset.index.layouts import Layouts
from dlio_imagepipe.dataset.names import NumberedNames
from dlio_imagepipe.loaders import plan
from dlio_imagepipe.loaders.job import Job
from dlio_imagepipe.readers import reader_class
from dlio_imagepipe.readers.layout import OpaqueLayout


def imagined_index(counts=None, files=None, together=1, sample_bytes=1 << 20):
    names, reader = NumberedNames("img", files or len(counts), 0, ".npy"), reader_class("npy")()
    if counts is None:
        return Index("/nowhere", names, reader)
    words = [OpaqueLayout(count, sample_bytes, together).words() for count in counts]
    layouts = Layouts(np.cumsum([0, *counts]), np.concatenate(words), np.cumsum([0, *map(len, words)]))
    return Index("/nowhere", names, reader, layouts=layouts)


def planned(job, epoch=0, shard=0, start_step=0):
    return [int(i) for block in plan.blocks(job, epoch, shard, start_step) for i in block.ids]


jobs = st.builds(
    Job,
    index=st.one_of(
        st.builds(imagined_index, files=st.integers(1, 400)),
        st.builds(
            imagined_index,
            st.lists(st.integers(0, 300), min_size=1, max_size=12).filter(sum),
            together=st.integers(1, 9),
        ),
    ),
    batch_size=st.integers(1, 20),
    shards=st.integers(1, 5),
    seed=st.integers(0, 2**64 - 1),
    access=st.sampled_from(["random", "sequential"]),
    shuffle_files=st.booleans(),
    shuffle_samples=st.booleans(),
    drop_last=st.booleans(),
)


@settings(max_examples=300)
@given(jobs)
def test_shards_share_out_the_samples_once(job):
    shards = [planned(job, shard=shard) for shard in range(job.shards)]
    everything = [i for ids in shards for i in ids]
    count, global_batch = job.index.sample_count, job.batch_size * job.shards
    assert len(set(everything)) == len(everything) == (count - count % global_batch if job.drop_last else count)
    assert all(0 <= i < count for i in everything)
    assert max(map(len, shards)) - min(map(len, shards)) <= (0 if job.drop_last else job.batch_size)


@given(jobs, st.integers(0, 30))
def test_resuming_gives_the_rest(job, step):
    assert planned(job, start_step=step) == planned(job)[step * job.batch_size :]


@given(jobs)
def test_spans_hold_the_ids(job):
    for block in plan.blocks(job, 0, 0):
        held = [job.index.first_id(file) + first + i for file, first, count in block.spans for i in range(count)]
        assert np.array(held)[block.sources].tolist() == block.ids.tolist()


def test_sequential_access_reads_each_file_front_to_back_in_whole_units():
    job = Job(imagined_index([100] * 20, together=5), 10, access="sequential")
    spans = np.concatenate([block.spans for block in plan.blocks(job, 0, 0)])
    for file in range(20):
        assert spans[spans[:, 0] == file, 1:].tolist() == [[first, 5] for first in range(0, 100, 5)]
    assert len({i // 100 for i in planned(job)[:30]}) > 4


@pytest.mark.parametrize("shards", [2, 3, 4, 12])
def test_global_batches_do_not_depend_on_the_shards(shards):
    index = imagined_index(files=500)
    parts = [np.reshape(planned(Job(index, 24 // shards, shards), shard=r), (20, -1)) for r in range(shards)]
    assert np.hstack(parts).ravel().tolist() == planned(Job(index, 24))


@pytest.mark.parametrize("access", ["random", "sequential"])
def test_each_seed_and_epoch_has_an_order_of_its_own(access):
    index = imagined_index([30] * 6)
    orders = {tuple(planned(Job(index, 5, seed=seed, access=access), epoch)) for seed in range(6) for epoch in range(6)}
    assert len(orders) == 36


def test_every_sample_is_as_likely_at_every_position():
    job, counts = Job(imagined_index(files=7), 7), np.zeros((7, 7))
    for epoch in range(4000):
        counts[np.arange(7), planned(job, epoch)] += 1
    assert chisquare(counts.ravel(), ddof=12).pvalue > 0.001


def test_a_trillion_samples_need_no_table():
    ids = next(plan.blocks(Job(imagined_index(files=10**12), 1000), 0, 0, start_step=10**8)).ids
    assert len(set(ids.tolist())) == 1000
    assert ids.max() > 9 * 10**11


def test_draws_are_philox():
    """The known answer of Random123 for a zero key and counter."""
    first = _engine.draws(0, 0, np.zeros(1, np.int64), 0)[0, :4] * 2**32
    assert first.tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def test_the_digest_tells_orders_apart_and_adds_up():
    ids = np.arange(10)
    whole = plan.order_digest(ids, 0)
    assert whole == (plan.order_digest(ids[:4], 0) + plan.order_digest(ids[4:], 4)) % 2**64
    assert whole != plan.order_digest(ids[::-1].copy(), 0)


@pytest.mark.parametrize("loader", ["native", "python", "synthetic"])
def test_145_files_on_3_ranks(tmp_path, loader):
    image_tree(tmp_path, 145)
    options = {"batch_size": 16, "world_size": 3, "loader": loader, "transforms": [T.Resize((8, 8))]}
    ranks = [batches(tmp_path, rank=rank, **options) for rank in range(3)]
    assert [len(steps) for steps in ranks] == [3, 3, 3]
    assert len({int(i) for steps in ranks for i in joined(steps, "ids")}) == 144
    kept = [batches(tmp_path, rank=rank, drop_last=False, **options)[-1].data.shape for rank in range(3)]
    assert kept == [(1, 8, 8, 3), (0, 8, 8, 3), (0, 8, 8, 3)]


def test_pixels_do_not_depend_on_threads_or_ranks(tmp_path):
    image_tree(tmp_path, 50)
    options = {"transforms": [T.RandomResizedCrop(16), T.RandomFlip()], "seed": 7, "epoch": 3}
    alone = joined(batches(tmp_path, batch_size=12, threads=1, prefetch=1, **options), "data")
    ranks = [batches(tmp_path, batch_size=4, rank=r, world_size=3, threads=5, **options) for r in range(3)]
    assert np.array_equal(alone, joined([batch for step in zip(*ranks, strict=True) for batch in step], "data"))


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["native", "tf_native", "python"])
@pytest.mark.parametrize("drop_last", [True, False])
@pytest.mark.parametrize("access", ["random", "sequential"])
@pytest.mark.parametrize("shape", [(), (300, 300)])
def test_loaders_deliver_the_plan(tmp_path, loader, drop_last, access, shape):
    numbered_files(tmp_path, [37, 0, 1, 120, 64], shape)
    with ImagePipe(tmp_path, 5, loader=loader, access=access, rank=1, world_size=2, drop_last=drop_last) as pipe:
        for start in (0, 5, 19):
            steps = list(pipe.epoch(2, start))
            ids = joined(steps, "ids")
            assert ids.tolist() == planned(pipe._job, 2, 1, start)
            assert (ids == joined(steps, "data").T).all()


def test_too_few_samples_is_an_error_with_the_numbers(tmp_path):
    image_tree(tmp_path, 10)
    with pytest.raises(DataError, match=r"10 samples.*global batch of 12 \(batch size 4 x 3 shards\)"):
        ImagePipe(tmp_path, 4, world_size=3)
