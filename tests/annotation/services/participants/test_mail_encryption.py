"""How `EMAIL_URL` selects implicit TLS or STARTTLS."""

import runpy
import ssl
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from django.core.mail import send_mail


def load_mailers(monkeypatch, email_url):
    monkeypatch.setenv("EMAIL_URL", email_url)
    monkeypatch.setenv("PERTINENT_MAIL_FROM", "study@example.org")
    return runpy.run_path(find_spec("pertinent.settings").origin)["MAILERS"]


def write_loopback_certificate(path):
    """Write a self-signed certificate for 127.0.0.1 and its private key to one PEM file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=loopback")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private_key = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private_key)


def test_smtps_url_delivers_over_implicit_tls(smtp_server, settings, monkeypatch, tmp_path):
    write_loopback_certificate(certificate_path := tmp_path / "loopback.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path)
    accept_connection = smtp_server.get_request

    def accept_tls_connection():
        connection, address = accept_connection()
        return context.wrap_socket(connection, server_side=True), address

    smtp_server.get_request = accept_tls_connection
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    settings.MAILERS = load_mailers(monkeypatch, f"smtps://127.0.0.1:{smtp_server.server_address[1]}")
    send_mail("Subject", "Body", None, ["jo@example.org"])
    assert [message["To"] for message in smtp_server.messages] == ["jo@example.org"]


@pytest.mark.parametrize(
    ("email_url", "expected_option"),
    [
        ("smtps://127.0.0.1:465", "use_ssl"),
        ("smtps://127.0.0.1", "use_ssl"),
        ("smtp+tls://127.0.0.1:465", "use_ssl"),
        ("smtps://127.0.0.1:587", "use_tls"),
        ("smtp+tls://127.0.0.1:587", "use_tls"),
    ],
)
def test_email_url_selects_one_encryption_mode(monkeypatch, email_url, expected_option):
    options = load_mailers(monkeypatch, email_url)["default"]["OPTIONS"]
    assert [name for name in ("use_ssl", "use_tls") if options[name]] == [expected_option]
