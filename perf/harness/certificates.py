"""Throwaway certificates, made by the openssl command."""

import itertools
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

LOOPBACK = "DNS:localhost,IP:127.0.0.1"
EC = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")
RSA = ("rsa:2048",)

CA = "basicConstraints=critical,CA:TRUE"
_serials = itertools.count(1)


@dataclass(frozen=True)
class Identity:
    key: Path
    certificate: Path
    # The key, the certificate and its issuers below the root: a PEM key store.
    store: Path


class Authority:
    """A root, or with `parent` an intermediate. `holder` makes one of any certificate."""

    def __init__(
        self,
        directory: Path,
        name: str = "/CN=root",
        parent: "Authority | None" = None,
        holder: Identity | None = None,
    ) -> None:
        self._directory = directory
        self._issuer: Identity | None = parent.identity if parent else None
        self._chain = ""
        self.identity: Identity = holder or self.issue(name, extension=CA)
        self.certificate = self.identity.certificate
        self._issuer = self.identity
        self._chain = self.certificate.read_text() if parent else ""

    def issue(
        self,
        subject: str,
        names: str | None = LOOPBACK,
        key: tuple[str, ...] = EC,
        extension: str | None = None,
        days: int = 2,
    ) -> Identity:
        """Spaces part extensions. With none and no names it is v1. With `days=-1` it expired."""
        serial = next(_serials)
        path = self._directory / str(serial)
        new = Identity(*map(path.with_suffix, (".key", ".crt.pem", ".pem")))
        common = ("-config", "/dev/null", "-utf8", "-multivalue-rdn", "-subj", subject)
        extensions = [f"subjectAltName={names}"] if names else []
        extensions += extension.split() if extension else []
        flags: list[object] = [word for it in extensions for word in ("-addext", it)]
        if not extensions and "-x509v1" in openssl("req", "-help"):
            flags.append("-x509v1")
        signer = (
            ("-CA", self._issuer.certificate, "-CAkey", self._issuer.key) if self._issuer else ()
        )
        output = ("-nodes", "-keyout", new.key, "-out", new.certificate, "-set_serial", serial)
        request = ("req", "-x509", "-newkey", *key, *common, *flags, *output)
        if days > 0:
            openssl(*request, *signer, "-days", days)
        else:
            # Only `x509` takes a past date, and it wants a self-signed certificate to sign anew.
            openssl(*request)
            files = ("-in", new.certificate, "-out", new.certificate)
            openssl("x509", *files, *signer, "-set_serial", serial, "-days", days)
        new.store.write_text(new.key.read_text() + new.certificate.read_text() + self._chain)
        return new

    def shorten(self, identity: Identity, seconds: int) -> None:
        """Signs its certificate again, to expire so soon. Only `openssl ca` takes such a date."""
        settings, index = (identity.key.with_suffix(it) for it in (".cnf", ".index"))
        index.touch()
        lines = ["[own]", f"database={index}", f"serial={index}.serial", "default_md=sha256"]
        settings.write_text("\n".join([*lines, "policy=any", "[any]", "commonName=supplied", ""]))
        end = time.strftime("%y%m%d%H%M%SZ", time.gmtime(time.time() + seconds))
        signer = ("-cert", self.certificate, "-keyfile", self.identity.key, "-rand_serial")
        request = identity.key.with_suffix(".csr")
        openssl(
            "x509", "-x509toreq", "-in", identity.certificate, "-key", identity.key, "-out", request
        )
        files = ("-in", request, "-out", identity.certificate, "-outdir", self._directory)
        fixed = ("-batch", "-notext", "-config", settings, "-name", "own")
        openssl("ca", *fixed, *signer, *files, "-enddate", end)
        identity.store.write_text(identity.key.read_text() + identity.certificate.read_text())


def openssl(*words: object) -> str:
    command = ["openssl", *map(str, words)]
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


def store_settings(prefix: str, key_store: Path, trust_store: Path) -> dict[str, object]:
    return {f"{prefix}.keyStore.location": key_store, f"{prefix}.trustStore.location": trust_store}
