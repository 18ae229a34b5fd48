"""The text of --help and --version."""

import textwrap
from pathlib import Path

from .groups import PACKAGED, Groups

_PAGE = """\
How many accelerators can this storage feed?

usage: [mpirun -n N] dlio-imagepipe workload=NAME [KEY=VALUE ...] [-m] [--config-dir DIR] [--cfg job]

task=
  run         Feed emulated accelerators and name the bottleneck (the default)
  generate    Only write the workload's dataset
  inspect     Say what data= holds; verify=true reads all of it
  diagnose    Split the lost time among storage, decoding, transfer and synchronisation
  scale       Find the most accelerators that stay fed
  report      Compare earlier runs: results=FOLDER, once for each

workload=
{workloads}

loader=
{loaders}

format=       {formats}
accelerator=  v100, a100, h100, b200 where the workload has a figure; none for no step time
size=         quick for a laptop; full for 5 times the hosts' memory, in workload.dataset.data_folder
data=         An existing dataset, which is never written to
output=       The folder for the results

-m, --multirun    Sweep the keys that have several values: a,b,c or range(1,5)
--config-dir DIR  Your own workload files (DLIO's too), and plug-ins in format/ and loader/
--cfg job         Print every key with its value, and stop

examples:
  mpirun -n 2 dlio-imagepipe workload=resnet50
  dlio-imagepipe workload=resnet50 data=/data/imagenet accelerator=h100 workload.reader.cache=evict
  dlio-imagepipe workload=unet3d_h100 size=quick
  dlio-imagepipe -m workload=resnet50 format=jpeg,hdf5 loader=native,python repeats=3
  dlio-imagepipe task=inspect data=/data/frames
"""


def help_page(groups: Groups) -> str:
    return _PAGE.format(
        workloads=_listing(groups.files("workload")),
        loaders=_listing(groups.files("loader")),
        formats=", ".join(groups.files("format")),
    )


def version_line() -> str:
    from importlib.metadata import version

    return f"dlio_imagepipe {version('dlio_imagepipe')}\n"


def _listing(files: dict[str, Path]) -> str:
    """Our files are described by their first line, where it is a comment. Those without one are DLIO's presets."""
    ours = {
        name: path.read_text("utf-8").partition("\n")[0] for name, path in files.items() if PACKAGED in path.parents
    }
    lines = [f"  {name:<11} {first[2:]}" for name, first in ours.items() if first.startswith("# ")]
    others = {
        "DLIO's, bytes only": [name for name, first in ours.items() if not first.startswith("# ")],
        "Yours": [name for name in files if name not in ours],
    }
    for title, names in others.items():
        if names:
            lines += textwrap.wrap(f"{title}: {', '.join(names)}", 100, initial_indent="  ", subsequent_indent="    ")
    return "\n".join(lines)
