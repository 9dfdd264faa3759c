"""Time the start-up of `serve`, and measure the labelling page with a cold cache."""

import os
import shutil
import time

import httpx2
import psutil
from playwright.sync_api import sync_playwright

from annotation.services.assignment import claims
from annotation.services.reads import transitions
from benchmarks.scale.measurements import Measurements, StageConfig
from benchmarks.scale.reading_requests import create_session_cookies, delete_new_reads_on_exit, get_busiest_reader
from harness.clients import STUDY_PATH, STUDY_SLUG
from harness.sites import Site

IDLE_SECONDS = 2


def build_current_site(config: StageConfig) -> Site:
    site = Site(config.directory, quiet=True)
    site.env = dict(os.environ)
    return site


def measure_server_startup(config: StageConfig) -> Measurements:
    """Time from the `serve` command to its first page, after SIGKILL."""
    with build_current_site(config) as site, httpx2.Client(trust_env=False) as client:
        site.start_server()
        site.kill_process("web")
        client.get(f"{site.start_server()}/accounts/login/").raise_for_status()
        cpu_seconds = site.get_cpu_seconds()
        time.sleep(IDLE_SECONDS)
        server = psutil.Process(site.processes["web"].pid)
        rss_bytes = sum(process.memory_info().rss for process in (server, *server.children(recursive=True)))
    return {
        "`serve` restarts": {"cpu_seconds": cpu_seconds},
        "`serve` idles": {"mb": rss_bytes / 1e6},
    }


def measure_page_weight(config: StageConfig) -> Measurements:
    reader = get_busiest_reader(STUDY_SLUG)
    with delete_new_reads_on_exit(reader), build_current_site(config) as site:
        assert (read := claims.get_or_claim_read(reader))
        transitions.submit_answer(reader=reader, token=read.token, answers={"answer": read.case.answer})
        url = site.start_server()
        cookies = create_session_cookies(reader)
        with sync_playwright() as playwright:
            executable_path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
            page = playwright.chromium.launch(executable_path=executable_path).new_page()
            page.context.add_cookies([{"name": name, "value": cookies[name], "url": url} for name in cookies])
            page.goto(f"{url}{STUDY_PATH}/read/", wait_until="networkidle")
            page.wait_for_selector(".sentence.current")
            sizes = page.evaluate("performance.getEntries().map(entry => entry.transferSize).filter(Boolean)")
    return {"labelling page, cold": {"kb": sum(sizes) / 1000, "requests": len(sizes)}}
