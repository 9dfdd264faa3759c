"""The `hub` fixture: a fake Hub on loopback, which is the only endpoint that the Hub client can reach."""

import pytest

from tests.support.fake_hub import FakeHub


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    from huggingface_hub import constants

    from annotation.parsers import hub_client

    home = tmp_path_factory.mktemp("hf-home")
    with FakeHub() as fake_hub:
        for name in ("HF_TOKEN", "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        for name, value in {"HF_ENDPOINT": fake_hub.url, "HF_HOME": home, "HF_HUB_DISABLE_XET": 1}.items():
            monkeypatch.setenv(name, str(value))
        # huggingface_hub read the environment on import, so this process needs its constants patched too.
        for name, value in {
            "ENDPOINT": fake_hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": fake_hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_STORED_TOKENS_PATH": str(home / "stored_tokens"),
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_OFFLINE": False,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(hub_client, "RETRY_DELAYS_SECONDS", (0, 0, 0))
        fake_hub.home = home
        yield fake_hub
