import os
import subprocess
import sys

from tests.support.login import PASSWORD, is_signed_in


def test_https_site_passes_deployment_checks():
    command = [sys.executable, "-c", "from pertinent.cli import main; main()", "check", "--deploy"]
    environment = os.environ | {"PERTINENT_URL": "https://pertinent.example.org"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout + result.stderr == "System check identified no issues (1 silenced).\n"


def post_login(client, email, password, ip_address):
    return client.post("/accounts/login/", {"login": email, "password": password}, REMOTE_ADDR=ip_address)


def test_login_limit_blocks_only_the_failing_ip_address(client, physician):
    for index in range(10):
        post_login(client, f"guess{index}@example.org", PASSWORD, "192.0.2.1")
    assert "Too many failed" in post_login(client, physician.email, PASSWORD, "192.0.2.1").text
    post_login(client, physician.email, PASSWORD, "192.0.2.2")
    assert is_signed_in(client)


def test_login_limit_blocks_account_across_ip_addresses(client, physician):
    for index in range(5):
        post_login(client, physician.email, "a guess", f"192.0.2.{index + 1}")
    assert "Too many failed" in post_login(client, physician.email, PASSWORD, "192.0.2.9").text
