"""Read the owner's certificate and key, and refuse a pair that could not serve."""

from functools import cache

from sparkform.spec.gateway import Tls
from sparkform.spec.problems import Invalid


@cache
def certificate_and_key(tls: Tls) -> str | None:
    """Give both as one PEM text; None if the key is not set on this machine."""
    # Imported late, since it is slow and few fleets need it.
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization as pem

    at = ("certificate",)
    try:
        chain = x509.load_pem_x509_certificates(tls.certificate.path.read_bytes())
    except OSError as error:
        cause = f"{tls.certificate.written} cannot be read: {error.strerror}"
        raise Invalid(cause, "check the path", at=at) from None
    except ValueError:
        fix = "name a file with a line `-----BEGIN CERTIFICATE-----`"
        raise Invalid(f"{tls.certificate.written} holds no certificate", fix, at=at) from None
    if (text := tls.key.reveal()) is None:
        return None
    try:
        key = pem.load_pem_private_key(text.encode(), password=None)
    except TypeError:
        fix = "remove it with `openssl pkey -in FILE -out NEW`: a boot has nobody to ask"
        raise Invalid(f"{tls.key} has a passphrase", fix, at=("key",)) from None
    except ValueError:
        raise Invalid(f"{tls.key} holds no private key", "give it as PEM", at=("key",)) from None
    if key.public_key() != chain[0].public_key():
        cause = f"{tls.key} is not the key of the first certificate in {tls.certificate.written}"
        raise Invalid(cause, "name the pair that was issued together", at=("key",))
    parts = [certificate.public_bytes(pem.Encoding.PEM) for certificate in chain]
    parts.append(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
    return b"".join(parts).decode()
