"""Model endpoints, which the operator configures in the environment. Only their names are stored."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from annotation.domain.exceptions import InvalidInputError

_VARIABLE_PREFIX = "PERTINENT_ENDPOINT_"
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
# The endpoints that a key alone defines. Azure's URL differs for each resource.
PROVIDER_URLS = {
    "anthropic": "https://api.anthropic.com/v1",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai",
    "mistral": "https://api.mistral.ai/v1",
    "openai": "https://api.openai.com/v1",
}
# The variables that each provider's own tools read: the key, and the URL that it belongs to.
PROVIDER_VARIABLES = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "azure": ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
    "mistral": ("MISTRAL_API_KEY", "MISTRAL_BASE_URL"),
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
}


class ExternalEndpointError(InvalidInputError):
    """The endpoint is external, and the caller did not pass `allow_external`."""


@dataclass(frozen=True)
class EndpointConfig:
    name: str
    url: str = field(repr=False)
    key: str = field(repr=False)
    concurrency: int
    timeout: int
    declared_internal: bool

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def is_external(self) -> bool:
        return not (self.declared_internal or self.host in LOOPBACK_HOSTS)

    @property
    def lacks_required_key(self) -> bool:
        return not self.key and self.url in PROVIDER_URLS.values()


def _read_env_text(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def read_env_flag(variable: str) -> bool:
    return _read_env_text(variable).lower() in ("true", "yes", "1")


def _read_env_positive_int(variable: str, default: int) -> int:
    value = _read_env_text(variable) or str(default)
    if not value.isdecimal() or not int(value):
        raise InvalidInputError(f"{variable} must be a positive integer, not {value!r}.")
    return int(value)


def _read_url_and_key(name: str, prefix: str) -> tuple[str, str]:
    """Ignore a provider's own key variable if `prefix` sets a URL, so that the key goes to no other host."""
    url, key = _read_env_text(f"{prefix}_URL"), _read_env_text(f"{prefix}_KEY")
    if url or name not in PROVIDER_VARIABLES:
        return url, key
    provider_key, provider_url = map(_read_env_text, PROVIDER_VARIABLES[name])
    if name == "azure":
        url = provider_url
    else:
        # With a base URL, the provider's key variable holds the key of some gateway.
        url, provider_key = PROVIDER_URLS[name], "" if provider_url else provider_key
    # With Redis, the inference worker is another process, and only it needs the key.
    return url if key or provider_key or _read_env_text("REDIS_URL") else "", key or provider_key


def load_model_endpoints() -> dict[str, EndpointConfig]:
    prefixes = {name: f"{_VARIABLE_PREFIX}{name.upper()}" for name in PROVIDER_VARIABLES}
    for variable in os.environ:
        if match := re.fullmatch(rf"({_VARIABLE_PREFIX}(\w+))_URL", variable):
            prefixes[match[2].lower()] = match[1]
    endpoints = {}
    for name, prefix in sorted(prefixes.items()):
        url, key = _read_url_and_key(name, prefix)
        if url:
            endpoints[name] = EndpointConfig(
                name=name,
                url=url,
                key=key,
                concurrency=_read_env_positive_int(f"{prefix}_CONCURRENCY", 4),
                timeout=_read_env_positive_int(f"{prefix}_TIMEOUT", 120),
                declared_internal=read_env_flag(f"{prefix}_INTERNAL"),
            )
    return endpoints


def get_model_endpoint(name: str) -> EndpointConfig:
    if endpoint := load_model_endpoints().get(name.lower()):
        return endpoint
    variable = f"{name.upper()}_KEY" if name.lower() in PROVIDER_URLS else "NAME_URL"
    raise InvalidInputError(f"There is no endpoint named {name!r}. Define it with {_VARIABLE_PREFIX}{variable}.")


def authorize_model_endpoint(name: str, *, allow_external: bool) -> str:
    endpoint = get_model_endpoint(name)
    if endpoint.is_external and not allow_external:
        raise ExternalEndpointError(f"This sends the cases and any figures to {endpoint.host}, an outside service.")
    return endpoint.name
