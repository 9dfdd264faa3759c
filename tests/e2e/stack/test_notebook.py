"""The example notebook, with a real model, from a wheel that is installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import nbformat
from bs4 import BeautifulSoup
from hatchling.builders.wheel import WheelBuilder
from nbclient import NotebookClient

from harness.sites import REPOSITORY_ROOT
from tests.support.requirements import require_models_extra

require_models_extra()

CHECK_SOURCE = """
import sys
assert pertinent.__file__.startswith(sys.prefix), pertinent.__file__
assert results.model_sentences["context_score"].notna().all()
assert report.to_dict()["alignment"]["models"][model]["context_score"]["cases"] == 3
"""
# The kernel's debugger would import Django, so the test makes that impossible instead of inspecting `sys.modules`.
KERNEL_SOURCE = """
import sys
sys.modules.update(django=None, celery=None)
from ipykernel import kernelapp
kernelapp.launch_new_instance()
"""


def install_wheel(prefix):
    """Install the wheel in a new environment that borrows this one's dependencies, and return its Python."""
    [wheel] = WheelBuilder(str(REPOSITORY_ROOT)).build(directory=str(prefix), versions=["standard"])
    venv.create(prefix, symlinks=True)
    # Python does not read the .pth files of these directories, one of which points to the checkout.
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))
    (site_packages / "borrowed.pth").write_text("\n".join(path for path in sys.path if path.endswith("site-packages")))
    subprocess.run([prefix / "bin/python", "-m", "installer", "--no-compile-bytecode", wheel], check=True, cwd=prefix)
    return prefix / "bin/python"


def test_notebook_scores_real_model_and_draws_comparison(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE", raising=False)
    for name in ("PERTINENT_DATA_DIR", "IPYTHONDIR", "JUPYTER_PATH"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    python = install_wheel(tmp_path / "venv")
    kernel_directory = Path(os.environ["JUPYTER_PATH"], "kernels/wheel")
    kernel_directory.mkdir(parents=True)
    kernel = {"argv": [str(python), "-c", KERNEL_SOURCE, "-f", "{connection_file}"], "display_name": "wheel"}
    (kernel_directory / "kernel.json").write_text(json.dumps(kernel))
    directory = shutil.copytree(REPOSITORY_ROOT / "examples", tmp_path / "examples")
    notebook = nbformat.read(directory / "evaluate_model.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(CHECK_SOURCE))
    NotebookClient(notebook, kernel_name="wheel", timeout=600).execute(cwd=directory)

    html = [item.get("data", {}).get("text/html") for cell in notebook.cells for item in cell.get("outputs", ())]
    nbformat.write(notebook, tmp_path / "executed.ipynb")
    _, _, case, comparison, relevant, control, scores = (
        BeautifulSoup(text, "html.parser") for text in filter(None, html)
    )
    assert len(case.select("td.unit[style]")) == 7 and len(scores.select("td.unit[style]")) == 3
    assert all("SmolLM2" in section.select_one("svg").get_text() for section in (comparison, relevant, control))
    assert not Path(os.environ["PERTINENT_DATA_DIR"]).exists()
