import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from dlio_imagepipe.core.errors import DataError
from dlio_imagepipe.results.report import write_report

HOSTILE = "<img src=x>$\\frac{$ & 写真"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
# Frames have any width, whereas a window has a least one. The page itself may run no script.
MEASURE = """<body><script>
for (const width of [1200, 360]) {
  const frame = Object.assign(document.createElement("iframe"), {width, height: 800, srcdoc: PAGE});
  frame.onload = () => {
    const page = frame.contentDocument, box = (element) => element.getBoundingClientRect();
    const plots = [...page.querySelectorAll("svg")];
    const cut = (plot) => [...plot.querySelectorAll("text")].filter(
      (text) => box(text).left < box(plot).left - 1 || box(text).right > box(plot).right + 1);
    document.body.append(Object.assign(document.createElement("output"), {textContent: JSON.stringify({
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      verdict: box(page.querySelector(".verdict")).top,
      plots: plots.map((plot) => box(plot).width),
      cut: plots.flatMap(cut).length,
    })}));
  };
  document.body.append(frame);
}
</script>"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(path.read_text())
        self.text = "\n".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def sweep(module_job, photos):
    (module_job.folder / HOSTILE).symlink_to(photos)
    swept = {"loader": "native,python", "reader__read_threads": "1,8", "train__total_training_steps": 10}
    module_job.run("-m", ranks=2, data=f"'{HOSTILE}'", **swept)
    return module_job.output


@pytest.fixture(scope="module")
def run(sweep):
    return sweep / "00-native-1"


def report(tmp_path, *folders):
    write_report(list(folders), tmp_path / "report.html")
    return Page(tmp_path / "report.html")


def changed_copy(run, folder, change):
    summary = json.loads((run / "summary.json").read_text())
    folder.mkdir(parents=True)
    (folder / "summary.json").write_text(json.dumps(change(summary)))
    return folder


def test_a_run_has_its_verdict_first_then_figures_and_plots(tmp_path, run):
    page, summary = report(tmp_path, run), json.loads((run / "summary.json").read_text())
    wanted = [summary["verdict"]["headline"], f"{summary['result']['au_percent']:.1f}%"]
    wanted += ["Throughput, samples/s"]
    wanted += ["Accelerator utilisation", "Each rank's time", "Stragglers", "Latency of opens and reads"]
    places = [page.text.index(text) for text in wanted]
    assert places == sorted(places)
    assert page.tags.count("svg") == 6
    assert all(link.startswith("#") for link in page.links) and not {"script", "img", "link"} & set(page.tags)


def test_a_sweep_is_compared_along_each_key(sweep):
    page = Page(sweep / "report.html")
    assert "by loader" in page.text and "by reader.read_threads" in page.text
    assert json.loads((sweep / "results.json").read_text())["conclusion"]["headline"] in page.texts


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_the_page_and_its_plots(tmp_path, run):
    names = [HOSTILE, os.fsdecode(b"\xff\x01"), "a/same", "b/same"]
    page = report(tmp_path, *(changed_copy(run, tmp_path / name, lambda summary: summary) for name in names))
    assert "img" not in page.tags
    assert {HOSTILE, "\\udcff\\x01", "a/same", "b/same"} <= set(page.texts)
    assert "&lt;img src=x&gt;$\\frac{$ &amp; 写真</text>" in (tmp_path / "report.html").read_text()


def test_runs_that_did_not_finish_say_so_and_never_win(tmp_path, run):
    def early(summary):
        kept = {key: summary[key] for key in ("schema_version", "start")}
        result = dict.fromkeys(summary["result"]) | {"bottleneck": "unknown"}
        return kept | {"status": "failed", "error": None, "result": result, "per_epoch": []}

    def interrupted(summary):
        nulls = dict.fromkeys(["percent_of_synthetic", "synthetic_samples_per_second", "read_bytes_per_second"])
        result = summary["result"] | nulls | {"samples_per_second": 1e9}
        return summary | {"status": "interrupted", "error": "Interrupted by SIGTERM.", "result": result}

    folders = [changed_copy(run, tmp_path / change.__name__, change) for change in (early, interrupted)]
    assert "was killed" in report(tmp_path, folders[0]).text
    assert "Interrupted by SIGTERM." in report(tmp_path, folders[1]).texts
    assert "Fastest: 00-native-1" in report(tmp_path, *folders, run).text


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "holds no summary"), ("{", "not valid JSON"), ("[]", "not written by"), ('{"schema_version": 2}', "newer")],
)
def test_what_is_no_result_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "summary.json").write_text(content)
    with pytest.raises(DataError, match=f"{re.escape(str(tmp_path))}.*{message}"):
        report(tmp_path, tmp_path)


def test_a_comparison_tells_the_systems_of_a_study(tmp_path, sweep, run):
    other = changed_copy(run, tmp_path / "other", lambda summary: summary | {"num_accelerators": 16})
    verdict, systems = report(tmp_path, sweep, other).text.split("Systems")
    assert "The runs differ in their accelerators" in verdict
    assert systems.split().count(sweep.name) == 2 and "python" in systems.split()


def test_the_command_compares_runs_and_studies(job, sweep, run):
    job.run(f"results={sweep}", f"results={run / 'summary.json'}", task="report")
    assert "Comparison of 2 results" in Page(job.output / "report.html").texts


@pytest.mark.skipif(CHROMIUM is None, reason="no chromium on PATH")
def test_chromium_lays_it_out_wide_and_narrow(tmp_path, sweep):
    page = json.dumps((sweep / "report.html").read_text()).replace("<", "\\u003c")
    (tmp_path / "frames.html").write_text(MEASURE.replace("PAGE", page))
    flags = [*QUIET.split(), "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [CHROMIUM, "--headless", *flags, (tmp_path / "frames.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    layouts = [json.loads(found) for found in re.findall("<output>(.*?)</output>", dom)]
    assert len(layouts) == 2
    for layout in layouts:
        assert (layout["overflow"], layout["cut"]) == (0, 0)
        assert layout["verdict"] < 200
        assert len(layout["plots"]) >= 8 and min(layout["plots"]) > 280
