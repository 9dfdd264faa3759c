"""Run Potato on the same cases, through the same reading loop."""

import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import platformdirs

from annotation.domain.labels import LABELS
from harness.clients import PASSWORD, RequestMeter, RetryingClient
from harness.sites import Site
from harness.study_setup import READ_TARGET

POTATO_VERSION = "2.16.7"


def install_potato() -> Path:
    """Install Potato in a cached virtual environment, and return the path of its executable."""
    environment = platformdirs.user_cache_path("pertinent") / f"potato-{POTATO_VERSION}"
    if not (program := environment / "bin/potato").exists():
        if not (uv := shutil.which("uv")):
            sys.exit("Installing Potato needs uv. Or install it yourself, and pass --potato PROGRAM.")
        for command in (
            ["venv", "--allow-existing", "--python", sys.executable, str(environment)],
            ["pip", "install", "--python", str(environment), f"potato-annotation=={POTATO_VERSION}"],
        ):
            if subprocess.run([uv, "--quiet", *command]).returncode:
                sys.exit("Potato could not be installed.")
    return program


def build_potato_config(cases: list[dict]) -> dict:
    letters = sorted({option["letter"] for case in cases for option in case["options"]})
    answer = {"annotation_type": "radio", "name": "answer", "labels": letters}
    labels = {"annotation_type": "multirate", "name": "relevance", "labels": LABELS}
    return {
        "annotation_task_name": "Relevance",
        "task_dir": ".",
        "output_annotation_dir": "annotations",
        "data_files": ["cases.jsonl"],
        "item_properties": {"id_key": "id", "text_key": "text"},
        "user_config": {"allow_all_users": True, "users": []},
        "num_annotators_per_item": READ_TARGET,
        "assignment_strategy": "fixed_order",
        "annotation_schemes": [
            answer | {"description": "Your answer"},
            labels | {"description": "Label each sentence", "options_from_data": "sentences"},
        ],
    }


def start_potato(site: Site, program: Path, cases: list[dict]) -> None:
    """Start Potato. Its models, webhooks and remote sources are disabled, because the configuration omits them."""
    with (site.directory / "cases.jsonl").open("w") as file:
        for case in cases:
            options = [f"{option['letter']}. {option['text']}" for option in case["options"]]
            text = "\n".join([case["text"], case["question"], *options])
            print(json.dumps({name: case[name] for name in ("id", "sentences", "answer")} | {"text": text}), file=file)
    (site.directory / "config.yaml").write_text(json.dumps(build_potato_config(cases)))
    command = ("start", "config.yaml", "-p", site.port, "--host", "127.0.0.1")
    site.start_process("potato", str(program.absolute()), *command, env={"HF_HUB_OFFLINE": "1"})

    def is_listening() -> bool:
        try:
            return not httpx2.get(site.url, trust_env=False, timeout=60).is_error
        except httpx2.TransportError:
            return False

    site.wait_until(is_listening, "Potato")


class PotatoClient(RetryingClient):
    def __init__(self, url: str, meter: RequestMeter, *, email: str) -> None:
        super().__init__(url, meter)
        self.rng, self.finished_case_ids = random.Random(email), set[str]()
        self.send_request("join", "POST", "/register", data={"email": email, "pass": PASSWORD, "action": "signup"})
        self.load_case(self.send_request("join", "GET", "/annotate", follow_redirects=True))

    def load_case(self, response: httpx2.Response) -> None:
        self.case = json.loads(re.findall(r"data-instance-json='([^']+)'", response.text)[0])
        if self.case["id"] in self.finished_case_ids:
            raise AssertionError(f"Potato did not advance from case {self.case['id']}.")

    def save_annotations(self, kind: str, annotations: dict[str, str]) -> None:
        body = {"instance_id": self.case["id"], "annotations": annotations, "span_annotations": []}
        self.error_count += self.send_request(kind, "POST", "/updateinstance", json=body).json()["status"] != "success"

    def read_case(self, *, each_label: bool = False) -> None:
        """Send the answer with the labels, because Potato does not check it."""
        annotations = {f"answer:{self.case['answer']}": self.case["answer"]}
        for sentence in self.case["sentences"]:
            if each_label:
                self.save_annotations("one label", annotations)
            annotations[f"relevance:{sentence}"] = self.rng.choice(LABELS)
        self.save_annotations("submit", annotations)
        self.finished_case_ids.add(self.case["id"])
        body = {"action": "next_instance", "instance_id": self.case["id"]}
        self.load_case(self.send_request("next case", "POST", "/annotate", json=body, follow_redirects=True))
