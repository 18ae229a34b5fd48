import random

import pytest

from dlio_imagepipe.checkpoint.plan import bytes_of, plan_for
from dlio_imagepipe.config import parse_command
from dlio_imagepipe.config.schema import Checkpoint, Model, Parallelism, Transformer
from dlio_imagepipe.core.errors import ConfigError

SUBSET = Checkpoint(mode="subset")
# By DLIO's formulas: ranks, bytes, files, rank 0's model and optimizer bytes, and the GiB of the first eight ranks.
LLAMA = {
    "8b": (8, 112_425_623_552, 16, 2_007_565_312, 12_045_637_632, 104.70),
    "70b": (64, 978_406_572_032, 128, 2_184_120_320, 13_103_482_368, 113.90),
    "405b": (512, 5_682_508_791_808, 1544, 3_713_269_760, 9_513_171_840, 98.54),
    "1t": (1024, 16_564_174_094_592, 2072, 5_425_047_936, 13_865_244_924, 143.72),
}


def workload(*arguments):
    return parse_command(list(arguments)).points[0].config.workload


def small(layers=5, **parallelism):
    return Model(num_layers=layers, transformer=Transformer(96, 48, 120, 6, 2), parallelism=Parallelism(**parallelism))


@pytest.mark.slow
@pytest.mark.parametrize("name", LLAMA)
def test_the_presets_have_dlios_sizes_whole_in_part_and_shrunk(name):
    ranks, size, count, model_bytes, optimizer_bytes, eight = LLAMA[name]
    preset = workload(f"workload=llama3_{name}", "size=full")
    plan = plan_for(preset.model, preset.checkpoint, ranks)
    files = {name: tensors for rank in range(ranks) for name, tensors in plan.files(rank).items()}
    assert (plan.size, plan.full_size, bytes_of(files), len(files)) == (size, size, size, count)
    first = plan.files(0)
    assert bytes_of(first) == model_bytes + optimizer_bytes
    assert sum(tensor.size for tensor in first["zero_pp_rank_0_mp_rank_0_optim_states"]) == optimizer_bytes

    subset = plan_for(preset.model, SUBSET, 8)
    assert (round(subset.size / 2**30, 2), subset.full_size, subset.full_ranks) == (eight, size, ranks)
    assert subset.files(7) == plan.files(7)

    quick = workload(f"workload=llama3_{name}", "size=quick")
    shrunk = plan_for(quick.model, quick.checkpoint, 2)
    assert shrunk.size == pytest.approx(64 << 20, rel=0.01) and shrunk.full_size == size
    assert shrunk.size * shrunk.shrunk_by == pytest.approx(plan_for(preset.model, SUBSET, 2).size, rel=0.001)
    assert shrunk.files(0).keys() == first.keys() and quick.checkpoint.time_between_checkpoints == 0


def test_every_parameter_is_saved_once_under_any_parallelism():
    draw = random.Random(1)
    block = 48 * (48 + 2 * 16) + 48 * 48 + 3 * 48 * 120
    for _ in range(100):
        zero_stage, tensor, data, layers = (
            draw.randrange(4),
            2 ** draw.randrange(3),
            draw.randint(1, 4),
            draw.randint(1, 9),
        )
        pipeline = 1 if zero_stage == 3 else draw.randint(1, layers)
        ranks = tensor * pipeline * data
        plan = plan_for(small(layers, tensor=tensor, pipeline=pipeline, zero_stage=zero_stage), Checkpoint(), ranks)
        files = [item for rank in range(ranks) for item in plan.files(rank).items()]
        assert len(dict(files)) == len(files) and bytes_of(dict(files)) == plan.size == plan.full_size
        weights = sum(each.elements for name, tensors in files if "model_states" in name for each in tensors)
        norms = tensor * (2 * layers + 1) * 48  # every tensor rank has them whole
        assert weights == 2 * 96 * 48 + layers * block + norms
        assert sum("optim" in name for name, _ in files) == (ranks if zero_stage else tensor * pipeline)


def test_files_are_named_as_deepspeed_names_them():
    plan = plan_for(small(3, tensor=2, pipeline=2, zero_stage=1), Checkpoint(), 8)
    layers = [f"layer_{layer}-model_3_model_states" for layer in (3, 4, 5)]
    assert list(plan.files(3)) == [*layers, "zero_pp_rank_0_mp_rank_3_optim_states"]
    assert list(plan.files(7)) == ["zero_pp_rank_1_mp_rank_3_optim_states"]
    assert next(iter(plan_for(small(zero_stage=2), Checkpoint(), 2).files(0))) == "model_0_model_states"


def test_listed_sizes_are_bytes():
    lists = {"layer_parameters": (800, 40), "optimization_groups": (1000, 7)}
    model = Model("", 30, "megatron", 4, **lists, parallelism=Parallelism(4, 2, zero_stage=1))
    sizes = [bytes_of({name: tensors}) for name, tensors in plan_for(model, Checkpoint(), 8).files(5).items()]
    assert sizes == [30, 210, 210, 3 * 1007]


@pytest.mark.parametrize(
    ("data", "settings", "ranks", "message"),
    [
        (None, Checkpoint(), 6, "a multiple of 4 ranks .*mode=subset"),
        (2, Checkpoint(), 4, "needs 8 ranks .*mode=subset"),
        (2, SUBSET, 9, "data=null"),
    ],
)
def test_other_numbers_of_ranks_are_refused(data, settings, ranks, message):
    with pytest.raises(ConfigError, match=message):
        plan_for(small(tensor=2, pipeline=2, data=data), settings, ranks)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.parallelism.pipeline=2", "ZeRO 3"),
        ("model.parallelism.pipeline=33", "needs a layer"),
        ("model.num_layers=null", "not counted"),
        (
            "model.num_layers=null model.transformer=null",
            "equal shares",
        ),
        ("model.model_datatype=fp61", "Did you mean fp"),
        ("checkpoint.direct=true checkpoint.writer=torch_save", "writer=raw"),
    ],
)
def test_impossible_models_are_refused(overrides, message):
    with pytest.raises(ConfigError, match=message):
        workload("workload=llama3_8b", *(f"workload.{each}" for each in overrides.split()))
