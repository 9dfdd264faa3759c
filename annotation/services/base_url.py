"""The site's base URL, for links that are built outside a request."""

from pathlib import Path

from django.conf import settings

_DEFAULT_BASE_URL = "http://127.0.0.1:8000"


def _get_base_url_file_path() -> Path:
    return settings.DATA_DIR / "last_address"


def save_base_url(url: str) -> None:
    _get_base_url_file_path().write_text(url)


def build_absolute_url(path: str) -> str:
    saved_path = _get_base_url_file_path()
    return (settings.SITE_URL or (saved_path.read_text() if saved_path.exists() else _DEFAULT_BASE_URL)) + path
