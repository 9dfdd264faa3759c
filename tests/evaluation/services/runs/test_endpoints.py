"""Endpoint configuration. These tests send no request."""

import pytest

from evaluation.inference.endpoints import (
    PROVIDER_URLS,
    PROVIDER_VARIABLES,
    ExternalEndpointError,
    authorize_model_endpoint,
    load_model_endpoints,
)
from evaluation.inference.served.sdk_client import SdkClient
from evaluation.inference.types import JudgeUnavailableError
from evaluation.models import ModelRun
from evaluation.services.runs.backend_factory import load_model_backend


@pytest.fixture
def load_endpoints(monkeypatch):
    for _, url_variable in PROVIDER_VARIABLES.values():
        monkeypatch.delenv(url_variable, raising=False)

    def load_with_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return {name: (endpoint.url, endpoint.key) for name, endpoint in load_model_endpoints().items()}

    return load_with_variables


@pytest.mark.parametrize("variable", ["PERTINENT_ENDPOINT_{}_KEY", "{}_API_KEY"])
@pytest.mark.parametrize("name", PROVIDER_URLS)
def test_key_alone_defines_outside_endpoint(load_endpoints, name, variable):
    assert load_endpoints(**{variable.format(name.upper()): "key"}) == {name: (PROVIDER_URLS[name], "key")}
    with pytest.raises(ExternalEndpointError):
        authorize_model_endpoint(name, allow_external=False)


def test_azure_variables_define_endpoint(load_endpoints):
    assert load_endpoints(AZURE_OPENAI_API_KEY="key") == {}
    assert load_endpoints(AZURE_OPENAI_ENDPOINT="https://a.invalid") == {"azure": ("https://a.invalid", "key")}


def test_provider_key_is_not_paired_with_another_url(load_endpoints):
    assert load_endpoints(OPENAI_API_KEY="key", OPENAI_BASE_URL="https://gateway.invalid") == {}
    endpoints = load_endpoints(MISTRAL_API_KEY="key", PERTINENT_ENDPOINT_MISTRAL_URL="https://lab.invalid")
    assert endpoints == {"mistral": ("https://lab.invalid", "")}


def test_providers_are_listed_without_keys_if_workers_are_separate(load_endpoints, monkeypatch):
    assert not load_endpoints()
    monkeypatch.setenv("REDIS_URL", "redis://redis.invalid")
    assert list(load_endpoints()) == list(PROVIDER_URLS)
    assert "azure" in load_endpoints(AZURE_OPENAI_ENDPOINT="https://a.invalid")
    with pytest.raises(JudgeUnavailableError, match="PERTINENT_ENDPOINT_GEMINI_KEY"):
        load_model_backend(ModelRun(model="model", endpoint="gemini", may_leave=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("url", "sdk_name", "base_path"),
    [
        (PROVIDER_URLS["anthropic"], "anthropic", "/v1/"),
        ("https://api.anthropic.com", "anthropic", "/v1/"),
        (PROVIDER_URLS["gemini"], "openai", "/v1beta/openai/"),
        ("https://lab.openai.azure.com/", "openai", "/openai/v1/"),
        ("https://a.invalid/openai/deployments/x/chat/completions?api-version=1", "openai", "/openai/deployments/x/"),
    ],
)
def test_url_selects_sdk_and_base_path(url, sdk_name, base_path):
    client = SdkClient(url, api_key="key", timeout=1)
    assert (client.sdk_name, client.base_url.path) == (sdk_name, base_path)
