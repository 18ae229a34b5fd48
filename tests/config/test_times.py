"""Times from each of DLIO's distributions. SciPy is the oracle."""

import numpy as np
import pytest
from scipy import stats

from dlio_imagepipe.config import to_yaml
from dlio_imagepipe.config.schema import Seconds
from dlio_imagepipe.config.times import draw

STEP = "workload.train.computation_time"
GAMMA = "train: {computation_time: {type: gamma, shape: 4, scale: 0.25}}"
DISTRIBUTIONS = {
    "mean:2,stdev:0.1": stats.norm(2, 0.1),
    "type:normal,mean:2,stdev:0.1": stats.norm(2, 0.1),
    "type:uniform,min:0.5,max:2": stats.uniform(0.5, 1.5),
    "type:gamma,shape:3,scale:0.1": stats.gamma(3, scale=0.1),
    "type:exponential,scale:0.2": stats.expon(scale=0.2),
    "type:poisson,lam:3": stats.poisson(3),
}


@pytest.mark.parametrize("typed", DISTRIBUTIONS)
def test_each_time_follows_its_distribution_and_states_its_mean(parse, typed):
    keys = (STEP, "workload.evaluation.eval_time", "workload.reader.preprocess_time")
    config = parse("workload=resnet50", *(f"++{key}={{{typed}}}" for key in keys))
    time, oracle = config.workload.train.computation_time, DISTRIBUTIONS[typed]
    assert time == config.workload.evaluation.eval_time == config.workload.reader.preprocess_time
    assert (time.mean, time.stdev) == pytest.approx((oracle.mean(), oracle.std())) and not config.warnings
    drawn, points = draw(time, np.random.default_rng(1), 50_000), oracle.ppf(np.linspace(0.05, 0.95, 19))
    assert (drawn[:, None] <= points).mean(axis=0) == pytest.approx(oracle.cdf(points), abs=0.01)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (f"{STEP}=0.5", Seconds(0.5)),
        (f"{STEP}={{mean:0.5,stdev:0.1}}", Seconds(0.5, 0.1)),
        ("accelerator=none", Seconds()),
        (f"{STEP}.scale=1", Seconds(4, 2, "gamma", shape=4, scale=1)),
    ],
)
@pytest.mark.slow
def test_what_is_typed_wins_over_a_files_distribution(parse, own, typed, expected):
    config = parse(own(GAMMA), typed)
    assert (config.workload.train.computation_time, config.warnings) == (expected, ())
    assert config.changes[f"{STEP}.mean"] == (1, expected.mean)


def test_an_accelerators_row_may_have_distributions(parse, own):
    row = "{computation_time: {type: exponential, scale: 2}, eval_time: {type: poisson, lam: 4}}"
    line = own(f"defaults: [resnet50]\naccelerators: {{mine: {row}}}\naccelerator: mine")
    workload = parse(line).workload
    assert (workload.train.computation_time.mean, workload.evaluation.eval_time.stdev) == (2, 2)
    assert parse(line, "accelerator=h100").workload.train.computation_time == Seconds(0.224)


def test_a_saved_config_repeats_a_distribution(parse, own):
    first = parse("workload=resnet50", f"{STEP}={{type:uniform,min:0.1,max:0.7}}")
    again = parse(own(to_yaml(first)))
    assert (again.workload.train, again.changes, again.warnings) == (first.workload.train, first.changes, ())


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("{type:gamma,shape:2}", f"needs {STEP}.shape and {STEP}.scale"),
        ("{type:uniform,min:2,max:1}", "is more than"),
        ("{type:gama}", "gamma"),
        ("{min:1,max:2}", f"needs {STEP}.type"),
        ("{type:poisson,lam:-1}", "from 0 to"),
        ("{type:poisson,lam:1} accelerator=none", "disagree"),
    ],
)
def test_an_impossible_distribution_is_refused(error_of, typed, expected):
    assert expected in error_of(f"workload=resnet50 {STEP}={typed}")


@pytest.mark.parametrize(
    ("typed", "unused"),
    [("type:poisson,lam:1,mean:2", "mean=2"), ("type:poisson,lam:1,max:2", "max=2"), ("mean:0,stdev:2", "stdev=2")],
)
def test_an_unused_parameter_gets_a_warning(parse, typed, unused):
    (warning,) = parse("workload=resnet50", f"{STEP}={{{typed}}}").warnings
    assert warning.startswith(f"{STEP}.{unused} is ignored")
