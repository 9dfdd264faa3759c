import tomllib
from importlib.metadata import distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.sites import REPOSITORY_ROOT
from scripts.update_pins import raise_upper_bounds, remove_unneeded_markers, replace_pins

PYPROJECT = (REPOSITORY_ROOT / "pyproject.toml").read_text()


def get_pins(pyproject):
    return tomllib.loads(pyproject)["tool"]["uv"]["constraint-dependencies"]


def test_every_installed_package_has_its_pinned_version():
    pins = {f"{pin.name}{pin.specifier}" for pin in map(Requirement, get_pins(PYPROJECT))}
    installed = {f"{canonicalize_name(distribution.name)}=={distribution.version}" for distribution in distributions()}
    assert {name for name in installed - pins if not name.startswith("pertinent==")} == set()


def test_replace_pins_changes_only_the_pins():
    replaced = replace_pins(PYPROJECT, ["a==1", 'b==2 ; sys_platform == "win32"'])
    assert get_pins(replaced) == ["a==1", 'b==2 ; sys_platform == "win32"']
    assert replace_pins(replaced, get_pins(PYPROJECT)) == PYPROJECT


def test_raise_upper_bounds_changes_only_ranges_that_exclude_the_pin():
    ranges = '    "a[x,y]>=5.7,<6",\n    "b>=6.1,<6.2", # Comment.\n    "c>=0.14,<1",\n'
    raised = raise_upper_bounds(ranges, ["a==6.0.1", "b==7.0", "c==0.20.0"])
    assert raised == '    "a[x,y]>=6.0,<7",\n    "b>=7.0,<7.1", # Comment.\n    "c>=0.14,<1",\n'


def test_markers_remain_only_on_packages_with_several_versions():
    forked = ["b==1 ; os_name == 'nt'", "b==2 ; os_name != 'nt'"]
    assert remove_unneeded_markers(["a==1 ; os_name == 'nt'", *forked]) == ["a==1", *forked]
