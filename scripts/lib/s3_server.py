"""A SeaweedFS server on loopback with dummy credentials, for the tests, the benchmarks and `storage=s3_local`.

As a program, `s3_server.py COMMAND...` runs the command beside a server, whose objects go when it ends.
"""

import ctypes
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

ACCESS_KEY, SECRET_KEY, BUCKET = "dummy-access-key", "dummy-secret-key", "local"
MISSING = (
    "A local S3 server needs SeaweedFS. Put micromamba on PATH and run scripts/setup, which then installs it from "
    "conda-forge, or put SeaweedFS's program `weed` on PATH."
)

_START_SECONDS = 120
_GRPC_OFFSET = 10_000  # each of the server's four ports has a second one this much higher
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Server:
    endpoint: str
    client: Any  # botocore's

    @property
    def environment(self) -> dict[str, str]:
        """What leads a program to this server, and keeps the user's own AWS settings out."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")])),
        }


def is_aws_setting(variable: str) -> bool:
    return variable.startswith("AWS_") or variable == "S3_ENDPOINT_URIS"


def find_program() -> str | None:
    installed = Path(__file__).resolve().parents[2] / ".venv" / "seaweedfs" / "bin"
    return shutil.which("weed", path=os.pathsep.join([str(installed), os.environ["PATH"]]))


@contextmanager
def running(folder: Path) -> Iterator[Server]:
    """The server is killed at the end, so the folder is of no use to a later one."""
    if (program := find_program()) is None:
        raise FileNotFoundError(MISSING)
    folder.mkdir(parents=True, exist_ok=True)
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "local", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    master, volume, filer, s3 = _free_ports()
    options = (
        "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none -volume.preStopSeconds=0 "
        f"-master.port={master} -volume.port={volume} -filer.port={filer} -master.volumeSizeLimitMB=1024 "
        f"-volume.max=1000 -s3 -s3.port={s3} -s3.port.iceberg=0 -s3.config=s3.json"
    )
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(
            [program, "server", *options.split()],
            cwd=folder,
            env={"AWS_EC2_METADATA_DISABLED": "true"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C must leave it up while the client removes its parts
            preexec_fn=lambda: ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    try:
        yield _when_ready(f"http://127.0.0.1:{s3}", process, folder)
    finally:
        process.kill()
        process.wait()
        for port in (master, volume, filer, s3):
            for each in (port, port + _GRPC_OFFSET):
                for leftover in Path("/tmp").glob(f"seaweedfs-*-{each}.sock"):
                    leftover.unlink(missing_ok=True)


def _free_ports() -> range:
    """Below those that the kernel gives to clients, which could take one before the server does."""
    while True:
        ports = range(first := random.SystemRandom().randrange(12_000, 22_000), first + 4)
        with suppress(OSError), ExitStack() as stack:
            for port in (*ports, *(port + _GRPC_OFFSET for port in ports)):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return ports


def _when_ready(endpoint: str, process: subprocess.Popen, folder: Path) -> Server:
    config = Config(retries={"total_max_attempts": 1}, proxies={}, max_pool_connections=32)
    keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
    client = botocore.session.Session().create_client("s3", "us-east-1", endpoint_url=endpoint, config=config, **keys)
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(BotoCoreError, ClientError):
            with suppress(ClientError):
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key=".ready", Body=b"ready")
            return Server(endpoint, client)
        time.sleep(0.1)
    raise OSError(f"The local S3 server did not start. Its log ends:\n{(folder / 'server.log').read_text()[-2000:]}")


def main(command: list[str]) -> int:
    if find_program() is None:
        sys.exit(f"Error: {MISSING}")
    own = {name: value for name, value in os.environ.items() if not is_aws_setting(name)}
    with tempfile.TemporaryDirectory(prefix="s3_local-", dir=".") as folder, running(Path(folder)) as server:
        child = subprocess.Popen(command, env=own | server.environment | {"DLIO_IMAGEPIPE_LOCAL_S3": server.endpoint})
        signal.signal(signal.SIGINT, lambda *_: None)  # the terminal sends it to the child too
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        return child.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
