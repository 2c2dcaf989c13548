"""`--scheduler`: a connection to the Dask scheduler that the user names, and to no other."""

import ipaddress
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from offstat.core.errors import InputError, advise, needs_extra

PATIENCE = 10
"""Seconds to wait for the scheduler's answer."""


@dataclass(frozen=True, kw_only=True)
class Scheduler:
    """Where a command's tasks run.

    Parameters
    ----------
    scheduler
        The address of a Dask scheduler, such as tls://HOST:8786. It is sent the confidential data.
    tls_ca_file
        The certificate of the authority that signed the scheduler's.
    tls_cert
        Your own certificate, for the scheduler to check.
    tls_key
        Its private key, if that is in another file.
    """

    scheduler: str | None = None
    tls_ca_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None

    def address(self) -> str:
        """The address in full, so that Dask's settings have nothing to fill in."""
        if self.scheduler is None:
            raise InputError("The --tls options apply only with --scheduler.")
        try:
            parts = urlsplit(self.scheduler if "://" in self.scheduler else f"//{self.scheduler}")
            is_whole = parts.scheme in ("", "tcp", "tls") and parts.hostname and parts.port
        except ValueError:
            is_whole = False
        if not is_whole or parts.path.strip("/") or "@" in parts.netloc:
            raise InputError("Write --scheduler as tls://HOST:PORT or tcp://HOST:PORT.")
        is_secured = bool(self.tls_ca_file or self.tls_cert or self.tls_key)
        is_near = _is_this_machine(str(parts.hostname))
        scheme = parts.scheme or ("tcp" if is_near and not is_secured else "tls")
        if scheme == "tls" and not (self.tls_ca_file and self.tls_cert):
            raise InputError(
                "TLS needs --tls-ca-file and --tls-cert. To send the data unencrypted, write the "
                "address with tcp://."
            )
        if scheme == "tcp" and is_secured:
            raise InputError("A tcp:// address is not encrypted. Write tls:// to use certificates.")
        if scheme == "tcp" and not is_near:
            advise("The data went to the scheduler unencrypted. Use a tls:// address.")
        return f"{scheme}://{parts.netloc}"

    @contextmanager
    def connected(self) -> Iterator[Any]:
        """A client that does not become Dask's default."""
        address = self.address()
        with needs_extra("cluster", "Jobs on a scheduler"):
            import dask.config
            import distributed

        is_secured = address.startswith("tls")
        if not is_secured and dask.config.get("distributed.comm.require-encryption"):
            raise InputError("Dask's settings here require encryption. Use a tls:// address.")
        for name in "distributed", "distributed.client":  # a failure gets our one line instead
            logging.getLogger(name).setLevel(logging.CRITICAL)
        files = {
            "tls_ca_file": self.tls_ca_file,
            "tls_client_cert": self.tls_cert,
            "tls_client_key": self.tls_key,
        }
        if absent := [x for x in files.values() if x and not x.is_file()]:
            raise InputError(f"Cannot read {absent[0].name}: there is no such file.")
        try:
            security = distributed.Security(
                require_encryption=is_secured,
                **{name: path and str(path) for name, path in files.items()},
            )
            with dask.config.set(
                {"distributed.client.preload": [], "distributed.client.preload-argv": []}
            ):
                client = distributed.Client(
                    address,
                    security=security,
                    timeout=PATIENCE,
                    set_as_default=False,
                    direct_to_workers=False,
                )
        except OSError:
            also = ", and the certificates" * is_secured
            raise InputError(
                f"Cannot connect to the scheduler at {address}. Check that it is running{also}."
            ) from None
        try:
            yield client
        finally:
            client.close()


def _is_this_machine(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
