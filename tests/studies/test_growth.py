"""Large studies: files are not rewritten for each run, and a kill still loses nothing."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from dlio_imagepipe.benchmark.from_config import indexes_of
from dlio_imagepipe.config import parse_command
from dlio_imagepipe.mpi.abort import Failure
from dlio_imagepipe.mpi.world import World
from dlio_imagepipe.results.study_results import StudyResults, StudyRun
from dlio_imagepipe.studies import files, resume
from dlio_imagepipe.studies.study import running
from dlio_imagepipe.studies.trial import Trial

POINTS = 300


def row(place):
    return StudyRun(f"{place:02}", samples_per_second=1.0)


@pytest.fixture
def study(tmp_path, monkeypatch):
    """All points but the last have run. On its clock a rewrite takes a second, and so does a run."""
    trials = [Trial({"key": str(place)}, None) for place in range(POINTS)]
    state = SimpleNamespace(seconds=0, rewrites=0)

    def points():
        state.seconds += 1
        state.rewrites += 1
        return [trial.point(1) for trial in trials]

    monkeypatch.setattr(files, "time", SimpleNamespace(monotonic=lambda: state.seconds))
    state.files = files.StudyFiles(
        tmp_path, StudyResults(kind="sweep", start="", workload="any", ranks=1, points=[]), points
    )
    state.files.save()
    for place, trial in enumerate(trials[:-1]):
        state.seconds += 1
        trial.runs.append(row(place))
        state.files.record(place, trial.runs[-1])
    return state


def test_a_killed_study_resumes_with_every_run(study, tmp_path):
    assert 2 < study.rewrites < 10
    with open(tmp_path / ".results.journal", "a") as journal:
        journal.write('{"point": 299, "ru')
    finished = resume.finished_points(tmp_path, "sweep")
    assert [point.runs for point in finished] == [[row(place)] for place in range(POINTS - 1)]


def test_an_interrupted_study_has_every_run_in_its_files(study, tmp_path):
    study.files.abandon(Failure("Stopped.", "interrupted"))
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["status"] == "interrupted" and sum(len(point["runs"]) for point in results["points"]) == POINTS - 1
    assert (tmp_path / "results.csv").read_text().count("complete") == POINTS - 1
    assert not (tmp_path / ".results.journal").exists()


def test_a_study_warns_once_of_each_guess(job, photos, monkeypatch, capsys):
    config = parse_command(job.arguments(data=photos)).points[0].config
    guessing = [replace(index, guesses=("Give key=.",)) for index in indexes_of(config, World())]
    monkeypatch.setattr("dlio_imagepipe.studies.study.indexes_of", lambda *_: guessing)
    with running("sweep", config, World()) as study:
        study.add([Trial({"key": str(place)}, config) for place in range(3)])
    assert capsys.readouterr().out.count("Warning: Give key=.") == 1
