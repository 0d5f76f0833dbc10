"""A certificate's end is foreseen, and a renewed one reaches the host."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sparkform.fleet.certificates import certificate_and_key
from sparkform.resources.gateway.desired import GatewayHost, routing_of
from sparkform.resources.gateway.facts import GatewayFacts
from sparkform.resources.gateway.host import metrics
from sparkform.resources.gateway.host.routes import _key_for
from sparkform.resources.gateway.plan import faults_of, plan_routes
from support import gateway
from support.facts import running

KEY = Ed25519PrivateKey.generate()
KEY_TEXT = KEY.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode()


def issued(days, key=KEY):
    name, now = x509.Name.from_rfc4514_string("CN=a"), datetime.now(UTC)
    dates = now - timedelta(days=90), now + timedelta(days=days)
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, None)
    return made.public_bytes(pem.Encoding.PEM).decode()


def declare(folder, chain, served=""):
    """Give what a plan takes, for a host that has the certificate `served`."""
    certificate_and_key.cache_clear()
    (folder.path / "a.pem").write_text(chain)
    node = folder.host("gateway: {tls: {certificate: a.pem, key: {env: TLS_KEY}}}").nodes()["a"]
    return node, node.spec.gateway, {"a": GatewayHost(GatewayFacts(chain=served), running(), 9)}


@pytest.mark.parametrize(
    ("days", "status", "words"), [(30, 0, None), (5, 0, "expires at"), (-1, 2, "expired at")]
)
def test_check_and_plan_tell_of_its_end(folder, sparkform, monkeypatch, days, status, words):
    monkeypatch.setenv("TLS_KEY", KEY_TEXT)
    made = plan_routes(*declare(folder, issued(days)))
    found, *printed = sparkform("check")
    assert (found, bool(made.problems)) == (status, bool(status))
    for said in ("".join(printed), " ".join(map(str, made.warnings + made.problems))):
        assert words in said if words else "expire" not in said


def test_status_judges_the_one_that_the_host_serves(folder, monkeypatch):
    monkeypatch.setenv("TLS_KEY", KEY_TEXT)
    faults = faults_of(*declare(folder, issued(60), served=issued(-1)))
    assert any("the gateway's certificate expired at" in fault.cause for fault in faults)


def test_its_end_is_a_metric(tmp_path):
    (in_use := tmp_path / "tls.1").write_text(issued(5) + KEY_TEXT)
    (figure,) = metrics.certificate(gateway.routing(tls=str(in_use)))
    assert figure.value == pytest.approx(time.time() + 5 * 86400, abs=600)


def test_a_renewal_for_the_same_key_needs_no_key_on_the_controller(folder, tmp_path):
    old, new = issued(1), issued(60)
    routing, files = routing_of(*declare(folder, new, served=old))
    assert files.contents[routing.tls] == new
    (in_use := tmp_path / "tls.1").write_text(old + KEY_TEXT)
    assert _key_for(new, replace(routing, tls=str(in_use))) == KEY_TEXT


def test_a_renewal_for_another_key_is_refused_without_it(folder):
    other = issued(60, Ed25519PrivateKey.generate())
    (problem,) = plan_routes(*declare(folder, other, served=issued(1))).problems
    assert "is not for the host's key" in problem.cause
