import csv
import io
import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dlio_imagepipe.results.comparison import conclude, within_noise
from dlio_imagepipe.results.study_results import Point, StudyRun
from dlio_imagepipe.results.study_tables import as_csv


def point(name, *rates, **traits):
    runs = [StudyRun(name, samples_per_second=rate, **traits) for rate in rates]
    return Point.of({"data": name}, runs, "complete")


@pytest.mark.parametrize("repeats", [2, 3, 5])
def test_noise_is_judged_as_scipy_does(repeats):
    random, outcomes = np.random.default_rng(repeats), set()
    for _ in range(100):
        first, second = random.normal([[0], [0.2]], 0.1, (2, repeats))
        chance = stats.ttest_ind(first, second).pvalue
        if abs(chance - 0.05) > 0.002:
            assert within_noise(np.exp(first).tolist(), np.exp(second).tolist()) == (chance > 0.05)
            outcomes.add(chance > 0.05)
    assert outcomes == {True, False}


def test_steady_runs_make_no_difference_of_a_trifle_and_single_runs_know_no_noise():
    assert within_noise([100, 100], [100.5, 100.5])
    assert within_noise([100], [200, 201]) is None
    assert "cannot tell" in conclude([point("a", 1), point("b", 2)]).evidence[-1]


def test_the_best_is_a_real_loader_and_its_ties_are_named():
    points = [point("slow", 50, 51, 52), point("a b", 99, 104, 109), point("near", 97, 101, 108)]
    conclusion = conclude([*points, point("none", 900, 901, 902, loader="synthetic")])
    assert (conclusion.best, conclusion.within_noise) == (1, [2])
    assert shlex.split(conclusion.override) == ["data=a b"]
    assert "The nearest that is clearly slower is data=slow, 51.0% behind." in conclusion.evidence


@given(st.text('=+-@ \t\r\n",a1(', max_size=6))
def test_a_label_is_one_cell_and_never_a_formula(name):
    _, row = csv.reader(io.StringIO(as_csv([point(name, 1)]), newline=""))
    assert row[0] in (name, f"'{name}")
    if row[0].lstrip().startswith(tuple("=+-@")):
        assert float(row[0]) < 0
