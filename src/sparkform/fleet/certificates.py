"""Read the owner's certificate and key, refuse a pair that could not serve, and foresee its end."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sparkform.spec import Fleet, Host, Problem
from sparkform.spec.gateway import Tls
from sparkform.spec.problems import Invalid

# Less than the month ahead at which a client of Let's Encrypt renews.
NOTICE = timedelta(days=21)


class Expiry(NamedTuple):
    fault: Invalid
    is_past: bool


@cache
def certificate_and_key(tls: Tls) -> str | None:
    """Give both as one PEM text; None if the key is not set on this machine."""
    chain = chain_of(tls)
    if (text := tls.key.reveal()) is None:
        return None
    try:
        key = pem.load_pem_private_key(text.encode(), password=None)
    except TypeError:
        fix = "remove it with `openssl pkey -in FILE -out NEW`: a boot has nobody to ask"
        raise Invalid(f"{tls.key} has a passphrase", fix, at=("key",)) from None
    except ValueError:
        raise Invalid(f"{tls.key} holds no private key", "give it as PEM", at=("key",)) from None
    if key.public_key() != _parsed(chain)[0].public_key():
        cause = f"{tls.key} is not the key of the first certificate in {tls.certificate.written}"
        raise Invalid(cause, "name the pair that was issued together", at=("key",))
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    return chain + private.decode()


def chain_of(tls: Tls) -> str:
    """Give its certificates as PEM, and nothing else that their file holds."""
    at = ("certificate",)
    try:
        chain = _parsed(tls.certificate.path.read_text("latin-1"))
    except OSError as error:
        cause = f"{tls.certificate.written} cannot be read: {error.strerror}"
        raise Invalid(cause, "check the path", at=at) from None
    except ValueError:
        fix = "name a file with a line `-----BEGIN CERTIFICATE-----`"
        raise Invalid(f"{tls.certificate.written} holds no certificate", fix, at=at) from None
    return "".join(certificate.public_bytes(pem.Encoding.PEM).decode() for certificate in chain)


def have_one_key(chain: str, other: str) -> bool:
    return _parsed(chain)[0].public_key() == _parsed(other)[0].public_key()


def expiry(chain: str, name: str) -> Expiry | None:
    """Judge the server's own certificate, if its end is near or past. `name` is for the owner."""
    end, now = _parsed(chain)[0].not_valid_after_utc, datetime.now(UTC)
    if end - now > NOTICE:
        return None
    when = f"{end:%Y-%m-%d %H:%M} UTC"
    cause = f"expired at {when}, so clients refuse it" if end < now else f"expires at {when}"
    fix = "renew it, put it in the file that `tls.certificate` names, and run `sparkform apply`"
    return Expiry(Invalid(f"{name} {cause}", fix, at=("gateway", "tls", "certificate")), end < now)


def declared_expiry(tls: Tls) -> Expiry | None:
    """A file that is not on this machine, as in CI, is left to the runs that need it."""
    if not tls.certificate.path.exists():
        return None
    return expiry(chain_of(tls), f"the certificate in {tls.certificate.written}")


def expiring(host: Host) -> list[str]:
    tls = host.gateway and host.gateway.tls
    with suppress(Invalid):
        return [str(end.fault)] if tls and (end := declared_expiry(tls)) and not end.is_past else []
    return []


def expired(fleet: Fleet) -> Iterator[Problem]:
    for name, gateway in fleet.gateways.items():
        try:
            if gateway.tls and (end := declared_expiry(gateway.tls)) and end.is_past:
                yield fleet.problem(end.fault, "hosts", name)
        except Invalid as error:
            yield fleet.problem(error, "hosts", name, "gateway", "tls")


@cache
def one_time_identity() -> tuple[str, str]:
    """Make the certificate and the key with which this run's hosts copy to each other."""
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=sparkform")
    # No host's clock matters.
    dates = datetime(1970, 1, 2, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, None)
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    return certificate.public_bytes(pem.Encoding.PEM).decode(), private.decode()


def _parsed(chain: str) -> list[x509.Certificate]:
    return x509.load_pem_x509_certificates(chain.encode("latin-1"))
