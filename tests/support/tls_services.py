"""Real nginx and Mailpit on loopback, with TLS."""

import re
import shutil
import socket
from urllib.parse import quote

import httpx2

from harness.sites import REPOSITORY_ROOT, find_free_port
from tests.support.requirements import require_or_skip

_MAIL_USER, _MAIL_PASSWORD = "study@example.org", "p@ss/w#rd"
_NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
    server {{
        listen 127.0.0.1:{port} ssl http2;
        ssl_certificate certificate.pem; ssl_certificate_key key.pem;
        {location}
    }}
}}
"""


def create_certificate(site):
    """Write a self-signed certificate for 127.0.0.1, which the site's processes then trust."""
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -keyout key.pem -out certificate.pem"
    site.run_command(*command.split(), "-addext", "subjectAltName=IP:127.0.0.1").check_returncode()
    site.env["SSL_CERT_FILE"] = str(site.directory / "certificate.pem")


def _start_and_wait_for_port(site, port, *command):
    require_or_skip(shutil.which(command[0]), f"{command[0]} is not on PATH")
    site.start_process(command[0], *command)

    def is_listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    site.wait_until(is_listening, command[0])


def start_nginx(site):
    """Put nginx in front of `site`, with the configuration in the manual, and return its URL."""
    [location] = re.findall(r"```nginx\n(.*?)```", (REPOSITORY_ROOT / "docs/operations.md").read_text(), re.S)
    port, path = find_free_port(), site.directory / "nginx.conf"
    path.write_text(_NGINX_CONFIG.format(port=port, location=location.replace("8000", str(site.port))))
    _start_and_wait_for_port(site, port, "nginx", "-e", "stderr", "-p", site.directory, "-c", path)
    return f"https://127.0.0.1:{port}"


def start_mailpit(site, scheme):
    """Start a mail server that needs TLS and a login. Return its EMAIL_URL, and a function that fetches its mail."""
    smtp_port, api_port = find_free_port(), find_free_port()
    (site.directory / "mail-users").write_text(f"{_MAIL_USER}:{_MAIL_PASSWORD}\n")
    flags = (
        f"--listen 127.0.0.1:{api_port} --smtp 127.0.0.1:{smtp_port} --database mail.db --smtp-auth-file mail-users "
        "--smtp-tls-cert certificate.pem --smtp-tls-key key.pem --disable-version-check --smtp-disable-rdns "
        f"--smtp-require-{'starttls' if scheme == 'smtp+tls' else 'tls'}"
    )
    _start_and_wait_for_port(site, smtp_port, "mailpit", *flags.split())

    def fetch_texts(recipient):
        with httpx2.Client(base_url=f"http://127.0.0.1:{api_port}/api/v1/", trust_env=False, verify=False) as api:
            messages = api.get("search", params={"query": f"to:{recipient}"}).json()["messages"]
            return [api.get(f"message/{message['ID']}").json()["Text"] for message in messages]

    return f"{scheme}://{quote(_MAIL_USER)}:{quote(_MAIL_PASSWORD, safe='')}@127.0.0.1:{smtp_port}", fetch_texts
