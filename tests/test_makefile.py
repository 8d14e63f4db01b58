import subprocess

from tests.running import ROOT


def installs(*variables):
    """The pip commands that would make the tests' environment. None is run."""
    command = ["make", "--dry-run", "--always-make", "TEST_VENV=venv", *variables, "venv/installed"]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return [line for line in lines if "pip install" in line]


def test_the_pinned_torch_can_come_from_an_index_of_cpu_builds():
    (usual,) = installs("TORCH_INDEX=")
    torch, rest = installs("TORCH_INDEX=file:///wheels")
    options, _, pin = torch.rpartition(" ")
    assert options.endswith("--index-url 'file:///wheels'")
    assert pin.startswith("torch==")
    assert f'"{pin}"' in (ROOT / "pyproject.toml").read_text()
    assert rest == usual
