import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlio_imagepipe.config import parse_command
from dlio_imagepipe.mpi.world import World
from dlio_imagepipe.studies import diagnose
from dlio_imagepipe.studies import starting_state as sweep_cache
from dlio_imagepipe.studies.diagnose import Losses, split

PASSES = ["synthetic", "cached bytes-only", "cached", "bytes-only", "cold"]


@given(st.builds(Losses, *[st.floats(0, 10, allow_subnormal=False)] * 7, st.booleans()))
@pytest.mark.slow
def test_the_parts_are_the_cold_loss_and_none_is_negative(losses):
    parts = split(losses)
    assert sum(parts.values()) == pytest.approx(losses.cold)
    assert min(parts.values()) >= -1e-9


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        (Losses(1, 1, 1, 9, 9), (8, 0, 0, 1)),
        (Losses(0, 8, 8, 8, 8), (8, 0, 0, 0)),  # opens are slow even for cached files, as over a network
        (Losses(0, 8, 8, 8, 8, client_bound=True), (0, 8, 0, 0)),
        (Losses(0, 0, 6, 3, 6), (2, 4, 0, 0)),
        (Losses(5, 5, 5, 5, 5, copies=4), (0, 0, 4, 1)),
    ],
)
def test_known_causes_are_told_apart(losses, expected):
    assert tuple(split(losses).values()) == pytest.approx(expected)


def test_slow_storage(job, photos, slow_io):
    settings = {"reader__read_threads": 1, "train__total_training_steps": 10, "strict": True}
    job.run(
        env=slow_io(photos, read_us=25_000), status=3, task="diagnose", data=photos, reader__decode=False, **settings
    )
    results = job.results()
    assert [point["settings"]["pass"] for point in results["points"]] == ["synthetic", "cached", "cold"]
    assert results["conclusion"]["bottleneck"] == "storage"
    assert results["conclusion"]["lost_seconds_per_step"]["storage"] > 0.03


def test_heavy_decoding(job, make_photos):
    photos = make_photos(job.folder / "photos", 24, side=48)
    heavy = "[{name:Resize,size:1500},{name:RandomRotation,angle:1}]"
    job.run(task="diagnose", data=photos, reader__transforms=heavy)
    results = job.results()
    assert [point["settings"]["pass"] for point in results["points"]] == PASSES
    assert [point["decode"] for point in results["points"][1:]] == [False, True, False, True]
    assert results["conclusion"]["bottleneck"] == "cpu"
    assert "Decoding causes" in (job.output / "report.html").read_text()


def test_one_slow_rank(job, photos, slow_io):
    settings = {"reader__read_threads": 1, "train__total_training_steps": 10, "reader__decode": False}
    job.run(ranks=2, env=slow_io(photos, read_us=25_000, rank=1), task="diagnose", data=photos, **settings)
    conclusion = job.results()["conclusion"]
    assert conclusion["bottleneck"] == "sync"
    assert "rank 1" in conclusion["evidence"][1]


def test_of_a_dataset_larger_than_memory_the_cached_pass_reads_a_part_from_memory(job, make_photos, cold, monkeypatch):
    photos = make_photos(job.folder / "photos", 64)
    size = sum(path.stat().st_size for path in photos.glob("*/*"))
    monkeypatch.setattr(sweep_cache, "memory_bytes", lambda: size)
    config = parse_command(job.arguments(task="diagnose", data=photos, reader__decode=False)).points[0].config
    assert diagnose.diagnose(config, World()) == 0
    results = job.results()
    assert [point["cache"] for point in results["points"]] == [None, "warm", "cold"]
    assert job.summary("02-cold")["per_epoch"][0]["samples"] <= 16
