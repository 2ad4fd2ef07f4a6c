"""The script that finds or makes the Python environment."""

import os
import shutil
import subprocess
from pathlib import Path

from helpers import ROOT

# It has no packages, notes what it is asked to do, and makes environments that hold copies of itself.
PYTHON = """#!/bin/sh
case "$1 $2" in
    "-I "*) exit 1 ;;
    "-c "*) exit {unsupported} ;;
    "-m venv") [ "$3" = --clear ] && rm -rf "$4"; mkdir -p .venv/bin; cp -n "$0" .venv/bin/python ;;
    "-m pip") echo {name} >> installed-by; exit 1 ;;
esac
"""


def set_up(name, unsupported=0):
    Path(name).write_text(PYTHON.format(name=name, unsupported=unsupported))
    Path(name).chmod(0o755)
    shutil.copytree(ROOT / "scripts", "scripts", dirs_exist_ok=True)
    environment = os.environ | {"PYTHON": f"./{name}"}
    return subprocess.run(["bash", "scripts/environment.sh"], env=environment, capture_output=True, text=True)


def test_what_a_failed_install_left_is_not_reused_under_another_python():
    assert set_up("first").returncode and set_up("second").returncode
    assert Path("installed-by").read_text().split() == ["first", "second"]


def test_a_python_that_the_pins_do_not_support_is_refused_before_installing():
    assert "3.14 or 3.15" in set_up("old", unsupported=1).stderr and not Path(".venv").exists()


def test_an_environment_under_a_python_that_is_too_old_is_made_anew():
    old = Path(".venv/bin/python")
    old.parent.mkdir(parents=True)
    old.write_text('#!/bin/sh\n[ "$1" = -I ]')  # it has every package, and fails the check of its version
    old.chmod(0o755)
    assert set_up("older", unsupported=1).returncode and old.exists()
    set_up("new")
    assert Path("installed-by").read_text().split() == ["new"]
