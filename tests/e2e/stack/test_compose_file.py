"""docker-compose.yml as parsed by `docker compose config`, which needs no Docker engine."""

import json
import os
import shutil
import subprocess

import pytest

from evaluation.inference.endpoints import load_model_endpoints
from harness.compose import COMPOSE_FILE, SECRET_VARIABLES
from harness.sites import REPOSITORY_ROOT
from tests.support.requirements import require_or_skip

BASE_SERVICES = {"web", "worker", "scheduler", "postgres", "redis"}


@pytest.fixture(scope="module")
def compose_command():
    def is_compose_v2_or_later(command):
        if not shutil.which(command[0]):
            return False
        version = subprocess.run([*command, "version", "--short"], capture_output=True, text=True)
        return version.returncode == 0 and not version.stdout.startswith("1.")

    command = next(filter(is_compose_v2_or_later, [["docker", "compose"], ["docker-compose"]]), None)
    return require_or_skip(command, "Docker Compose 2 or later is not on PATH")


@pytest.fixture
def resolve_config(compose_command, tmp_path):
    """Return a function that resolves the file beside a .env built from .env.example and `overrides`."""
    shutil.copy(COMPOSE_FILE, tmp_path)

    def run_config(*flags, **overrides):
        values = {name: f"made-up-{name}" for name in SECRET_VARIABLES} | overrides
        lines = "".join(f"{name}={value}\n" for name, value in values.items())
        (tmp_path / ".env").write_text((REPOSITORY_ROOT / ".env.example").read_text() + lines)
        command = [*compose_command, *flags, "config", "--format", "json"]
        env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run_config


def parse_services(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


@pytest.mark.parametrize("profile", ["cpu", ""])
def test_every_service_has_health_check_volume_and_restart_policy(resolve_config, profile):
    services = parse_services(resolve_config(COMPOSE_PROFILES=profile))
    assert set(services) == BASE_SERVICES | {"inference"}
    for service in services.values():
        assert service["healthcheck"]["test"] and service["volumes"]
        assert service["restart"] == "unless-stopped"


def test_gpu_profile_replaces_cpu_worker(resolve_config):
    for result in (resolve_config(COMPOSE_PROFILES="gpu"), resolve_config("--profile", "gpu")):
        services = parse_services(result)
        assert set(services) == BASE_SERVICES | {"inference-gpu"}
        [device] = services["inference-gpu"]["deploy"]["resources"]["reservations"]["devices"]
        assert device["capabilities"] == ["gpu"]


def test_vllm_profile_defines_internal_endpoint(resolve_config, monkeypatch):
    def load_endpoints(service):
        for name, value in service["environment"].items():
            if name.startswith("PERTINENT_ENDPOINT_"):
                monkeypatch.setenv(name, value)
        return load_model_endpoints()

    services = parse_services(resolve_config(COMPOSE_PROFILES="vllm", VLLM_MODEL="owner/name", VLLM_GPU_COUNT=4))
    assert set(services) == BASE_SERVICES | {"inference", "vllm"}
    assert services["vllm"]["command"][:3] == ["owner/name", "--tensor-parallel-size", "4"]
    assert "ports" not in services["vllm"]
    for name in ("web", "inference"):
        [endpoint] = load_endpoints(services[name]).values()
        assert (endpoint.name, endpoint.url, endpoint.is_external) == ("local_vllm", "http://vllm:8000/v1", False)
    assert load_endpoints(parse_services(resolve_config())["web"]) == {}


@pytest.mark.parametrize("secret", SECRET_VARIABLES)
def test_config_requires_each_secret(resolve_config, secret):
    assert f"\n{secret}=\n" in (REPOSITORY_ROOT / ".env.example").read_text()
    result = resolve_config(**{secret: ""})
    assert result.returncode != 0
    assert secret in result.stderr


def test_only_web_service_is_published_on_loopback(resolve_config):
    published = {
        name: service["ports"] for name, service in parse_services(resolve_config()).items() if "ports" in service
    }
    assert {name: [port["host_ip"] for port in ports] for name, ports in published.items()} == {"web": ["127.0.0.1"]}


def test_workers_depend_on_healthy_web_service(resolve_config):
    services = parse_services(resolve_config())
    for name in ("worker", "scheduler", "inference"):
        assert services[name]["depends_on"]["web"]["condition"] == "service_healthy"


def test_endpoint_url_reaches_site_and_key_only_inference_worker(resolve_config, tmp_path):
    (tmp_path / ".env.inference").write_text("PERTINENT_ENDPOINT_LAB_KEY=key\nHF_TOKEN=token\n")
    services = parse_services(
        resolve_config(PERTINENT_ENDPOINT_LAB_URL="https://lab.example.org", PERTINENT_REMOTE_CODE="true")
    )

    def find_services_with(variable):
        return {name for name, service in services.items() if variable in service["environment"]}

    assert (
        find_services_with("PERTINENT_ENDPOINT_LAB_URL")
        == find_services_with("PERTINENT_REMOTE_CODE")
        >= {"web", "inference"}
    )
    assert find_services_with("PERTINENT_ENDPOINT_LAB_KEY") == find_services_with("HF_TOKEN") == {"inference"}
