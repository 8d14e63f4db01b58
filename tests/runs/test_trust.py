"""Code that only a folder names is not called, and a secret stays in the config."""

import shutil
from pathlib import Path

import pytest

import fnrl
from fnrl.cli import main
from fnrl.config.yaml_text import dump_yaml
from tests.edge_envs import Reach
from tests.running import tiny, train

CONFIG = tiny({"id": "Pendulum-v1", "kwargs": {"max_episode_steps": 5}}, train={"steps": 5})
MARKING = "def wrap(env, mark='called'):\n    open(mark, 'w').close()\n    return env\n"


@pytest.fixture
def own_run():
    Path("marking.py").write_text(MARKING)
    train(CONFIG, {"env.wrappers": ["marking:wrap"]})
    Path("called").unlink()


@pytest.mark.usefixtures("own_run")
def test_no_command_calls_a_strangers_code_without_trust(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    for words in (
        "eval run",
        "check run",
        "check run/config.yaml",
        "record run --episodes 1 --out data",
        "train run train.steps=9",
        "train run/config.yaml --out again",
        "sweep run seed=1,2 --out grid",
    ):
        assert main(words.split()) == 2, words
        assert "`marking:wrap` (env.wrappers)" in capsys.readouterr().err
    with pytest.raises(fnrl.ConfigError, match="trust=True"):
        fnrl.evaluate("run")
    fnrl.evaluate("run", {"env.wrappers": []})
    fnrl.compare("run")
    assert not Path("called").exists()
    assert main(["eval", "run", "--trust"]) == 0
    assert Path("called").exists()


@pytest.mark.usefixtures("own_run")
def test_ones_own_run_is_trusted_wherever_it_moves_but_not_with_other_arguments():
    shutil.move("run", "moved")
    fnrl.evaluate("moved")
    path = Path("moved/config.yaml")
    path.write_text(path.read_text().replace("kwargs: {}", "kwargs: {mark: other}"))
    with pytest.raises(fnrl.ConfigError, match="not trained it in this form"):
        fnrl.evaluate("moved")
    assert not Path("other").exists()


def needs_a_login(**login):
    return Reach(len(repr(login)))


@pytest.mark.parametrize("login", [{"password": "hunter"}, {"server": "https://me:hunter@example.org/sim"}])
def test_a_secret_is_in_no_file_but_the_config_and_in_no_name(login):
    Path("mine.yaml").write_text(dump_yaml(CONFIG | {"env": {"factory": f"{__name__}:needs_a_login"}}))
    out = fnrl.train("mine.yaml", {"env.kwargs": login, "eval.env.kwargs": login}, progress=False).out
    assert "hunter" not in str(out)
    assert [path.name for path in out.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()] == [
        "config.yaml"
    ]


def test_a_variable_keeps_a_secret_out_of_the_config_too(monkeypatch):
    monkeypatch.setenv("SIM_LOGIN", "hunter")
    result = train(CONFIG | {"env": {"factory": needs_a_login, "kwargs": {"key": "${SIM_LOGIN}"}}})
    assert result.returns[0] == 7 * len(repr({"key": "hunter"}))
    assert "hunter" not in Path("run/config.yaml").read_text()
