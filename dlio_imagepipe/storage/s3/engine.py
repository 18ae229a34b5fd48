"""Sets the engine's S3 client up as botocore's is, so that both go the same way with the same credentials."""

import os
import threading
import warnings
import weakref
from urllib.parse import urlsplit

from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies

from ... import _engine
from ...core.errors import ConfigError
from .client import Client

_RENEWAL_SECONDS = 10.0  # botocore fetches new credentials 15 minutes before the old ones expire

# The loaders of a process share their connections, which close with the last of them.
_in_use: weakref.WeakValueDictionary[Client, _engine.S3Client] = weakref.WeakValueDictionary()


def engine_client(client: Client) -> _engine.S3Client:
    if existing := _in_use.get(client):
        return existing
    settings = client.settings
    _in_use[client] = engine = _engine.S3Client(
        endpoints=[(url, get_environ_proxies(url).get(urlsplit(url).scheme, "")) for url in client.endpoints],
        region=client.region,
        path_style=bool(client.path_style),
        ca_bundle=client.ca_bundle or os.environ.get("REQUESTS_CA_BUNDLE") or get_cert_path(True),
        whole_uri_keys=bool(settings.whole_uri_keys),
        max_attempts=settings.max_attempts,
        timeout_seconds=settings.timeout_seconds,
    )
    engine.set_credentials(*client.credentials())
    unused = threading.Event()
    arguments = (client, weakref.ref(engine, lambda _: unused.set()), unused)
    threading.Thread(target=_renew_credentials, args=arguments, name="dlio-credentials", daemon=True).start()
    return engine


def _renew_credentials(client: Client, reference: "weakref.ref[_engine.S3Client]", unused: threading.Event) -> None:
    """The engine's threads never call Python, so new credentials are handed to them."""
    while not unused.wait(_RENEWAL_SECONDS):
        try:
            credentials = client.credentials()
        except (ConfigError, RuntimeError) as error:  # botocore raises the second for new ones that have expired
            warnings.warn(f"The old AWS credentials stay in use. {error}", stacklevel=1)
            continue
        if engine := reference():
            engine.set_credentials(*credentials)
        del engine
