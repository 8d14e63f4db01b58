"""Installed outside the checkout, without torch, as a new user would."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.running import ROOT


@pytest.mark.slow
def test_a_wheel_and_a_git_url_both_train_in_an_empty_folder(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "dist", ROOT], check=True
    )
    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv" / "bin"
    for name, source in (("wheel", next((tmp_path / "dist").glob("*.whl"))), ("git", f"git+{ROOT.as_uri()}")):
        subprocess.run([programs / "pip", "install", "--quiet", source], check=True)
        (tmp_path / name).mkdir()
        subprocess.run(
            [programs / "fnrl", "train", "sac-pendulum", "train.steps=1100"], cwd=tmp_path / name, check=True
        )
        assert list((tmp_path / name).glob("runs/*/policies/final-seed0.safetensors"))
        assert subprocess.run([programs / "python", "-c", "import torch"], capture_output=True).returncode
        subprocess.run([programs / "pip", "uninstall", "--quiet", "--yes", "fnrl"], check=True)


def test_the_wheel_holds_all_that_training_needs(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "dist", ROOT], check=True
    )
    installed = tmp_path / "installed"
    shutil.unpack_archive(next((tmp_path / "dist").glob("*.whl")), installed, "zip")
    assert (installed / "fnrl/py.typed").exists()
    assert (installed / "fnrl/__init__.pyi").exists()
    # Started in that folder, Python finds the wheel's package before the checkout's.
    script = "import fnrl; print(fnrl.__file__); fnrl.train('sac-pendulum', {'train.steps': 1010}, 'run')"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=installed, check=True, capture_output=True, text=True
    )
    assert Path(done.stdout.strip()).parent == installed / "fnrl"
    assert (installed / "run/policies/final-seed0.safetensors").exists()
