from argparse import ArgumentParser
from typing import Any

from django.conf import settings

from annotation.services import base_url
from annotation.services.participants import invitations
from pertinent import server
from pertinent.management.base import SiteCommand


class Command(SiteCommand):
    help = "Serve real studies."
    creates_site = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, host: str, port: int, **options: Any) -> None:
        if host in server.WILDCARD_HOSTS and not settings.SITE_URL:
            self.write_stderr("Set PERTINENT_URL to the site's public URL: requests for any other host are rejected.")
        server.run_server(host, port, self.print_startup_message)

    def print_startup_message(self) -> None:
        self.stdout.write(f"Pertinent is at {base_url.build_absolute_url('/')} (data in {settings.DATA_DIR})")
        if link := invitations.issue_operator_signup_link():
            self.stdout.write(f"This site has no operator yet. Create one with this one-time link:\n  {link}")
        self.stdout.flush()
