"""`pertinent serve` as a real process."""

import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import psutil
import pytest

from harness.sites import REPOSITORY_ROOT, Site, run_embedded_site
from tests.support.requirements import require_or_skip

PASSWORD = "a long and quiet ward round"


def create_client(site, **headers):
    return httpx2.Client(base_url=site.url, headers=headers, trust_env=False, timeout=60)


def submit_form(client, url, **fields):
    page = client.get(url)
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page.text)[1]
    # Set the header explicitly, because httpx2 does not send a Secure cookie over plain HTTP.
    cookie = page.headers["set-cookie"].split(";")[0]
    return client.post(url, data=fields | {"csrfmiddlewaretoken": token}, headers={"Cookie": cookie})


def test_operator_link_is_printed_until_used(tmp_path):
    with run_embedded_site(tmp_path) as site, create_client(site) as client:
        link = site.wait_for_operator_link()
        response = submit_form(client, link, email="operator@example.org", password=PASSWORD, again=PASSWORD)
        assert response.status_code == 302
        with create_client(site) as second_client:
            assert "Create account" not in second_client.get(link, follow_redirects=True).text

        site.processes["web"].terminate()
        assert site.processes.pop("web").wait(30) == 0
        site.start_server()
        assert "/join/" not in site.read_log("web")
        assert client.get("/").status_code == 200


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_second_web_process_shares_rate_limits_is_replaced_and_exits_with_its_parent(tmp_path):
    with Site(tmp_path) as site:
        site.install_tasks("")
        with (tmp_path / "extra_app/settings.py").open("a") as settings_file:
            settings_file.write("REQUEST_RATES['anonymous'] = (3, 10**9)")
        site.env["PERTINENT_WEB_PROCESSES"] = "2"
        site.start_process("web", "python", "-m", "django", "serve", "--port", site.port)
        site.wait_for_server()
        parent = psutil.Process(site.processes["web"].pid)

        def wait_for_child():
            def list_children():
                return [child for child in parent.children(recursive=True) if child.num_threads() > 8]

            return site.wait_until(list_children, "a second web process")[0]

        def get_login_status():
            with create_client(site) as client:
                return client.get("/accounts/login/").status_code

        first_child = wait_for_child()
        first_child.suspend()
        assert [get_login_status(), get_login_status()] == [200, 200]
        first_child.kill()
        site.wait_until(lambda: not first_child.is_running(), "the child to be reaped")
        wait_for_child()
        descendants = parent.children(recursive=True)
        parent.suspend()
        assert [get_login_status(), get_login_status()] == [200, 429]
        parent.kill()
        site.processes.pop("web").wait()
        site.wait_until(lambda: all(map(has_exited, descendants)), "the children to exit")


def test_sign_in_limit_is_per_client_behind_tls_proxy(tmp_path):
    with Site(tmp_path) as site:
        site.env["PERTINENT_URL"] = "https://pertinent.example.org"
        site.start_server()
        assert site.wait_for_operator_link().startswith("https://pertinent.example.org/join/")

        def fail_to_sign_in(forwarded_for, email):
            proxy_headers = {"Host": "pertinent.example.org", "Origin": site.env["PERTINENT_URL"]}
            with create_client(site, **proxy_headers, **{"X-Forwarded-For": forwarded_for}) as client:
                return submit_form(client, "/accounts/login/", login=email, password="wrong")

        # A client controls the header's first entries; the proxy appends the last one.
        responses = [fail_to_sign_in(f"198.51.100.{index}, 192.0.2.1", f"a{index}@example.org") for index in range(11)]
        assert "Too many" in responses[-1].text
        other_response = fail_to_sign_in("192.0.2.2", "b@example.org")
        assert other_response.status_code == 200 and "Too many" not in other_response.text
        assert "max-age" in other_response.headers["Strict-Transport-Security"]
        assert "Secure" in other_response.headers["set-cookie"]


@pytest.mark.parametrize("url", ["pertinent.example.org", "https://example.org/pertinent"])
def test_invalid_site_url_is_rejected_in_one_line(tmp_path, url):
    result = Site(tmp_path).run_command("pertinent", "create_study", "pilot", env={"PERTINENT_URL": url})
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and "PERTINENT_URL must be" in line


def test_web_and_export_modules_import_no_numerical_library(tmp_path):
    script = (
        "import sys, pertinent.urls, pertinent.server, evaluation.services.releases.output_directory;"
        "import annotation.tasks, evaluation.tasks, pertinent.tasks;"
        "print(sorted({'torch', 'transformers', 'numpy', 'pyarrow', 'pandas'} & set(sys.modules)))"
    )
    assert Site(tmp_path).run_pertinent("shell", "--no-imports", "-c", script).strip() == "[]"


def test_wheel_serves_and_exports_with_only_declared_dependencies(tmp_path):
    uv = require_or_skip(os.environ.get("UV") or shutil.which("uv"), "uv is not on PATH")
    scripts_directory = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    with Site(tmp_path, scripts_directory) as site:

        def run_uv(*arguments):
            result = site.run_command(uv, *arguments)
            assert result.returncode == 0, result.stderr

        run_uv("build", "--wheel", "--out-dir", "dist", REPOSITORY_ROOT)
        run_uv("venv", "--python", sys.executable, "venv")
        run_uv("pip", "install", "--python", "venv", *Path(tmp_path, "dist").glob("*.whl"))

        site.start_server()
        with create_client(site) as client:
            page = client.get(site.wait_for_operator_link())
            assets = re.findall(r'"(/static/[^"]+)"', page.text)
            assert "Create account" in page.text
            assert {client.get(asset).status_code for asset in assets} == {200}

        (tmp_path / "cases.csv").write_text("id,text,question,A,B,answer\n1,She has a fever.,What next?,Rest,Test,B\n")
        site.run_pertinent("create_study", "pilot")
        site.run_pertinent("import_cases", "pilot", "cases.csv")
        site.run_pertinent("export", "pilot", "out")
        assert "This dataset has 1 case" in (tmp_path / "out/README.md").read_text()
