"""Help with the config: the schema, `explain`, completion, and hints at common mistakes."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from fnrl.cli import main
from fnrl.cli.arguments import EXAMPLES, parse_arguments
from fnrl.config.keys import all_keys
from fnrl.config.presets import headline, presets, presets_folder
from fnrl.config.reference import reference_page
from fnrl.config.sources import load_config

SCHEMA = json.loads((presets_folder() / "schema.json").read_text("utf-8"))
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)


def test_the_stored_schema_is_the_commands(capsys):
    assert main(["schema"]) == 0
    assert json.loads(capsys.readouterr().out) == SCHEMA, "fnrl schema > configs/schema.json"
    jsonschema.Draft7Validator.check_schema(SCHEMA)


def test_every_preset_points_at_the_schema_and_fits_it_as_does_its_stored_form():
    for name, path in presets().items():
        assert path.read_text("utf-8").startswith("# yaml-language-server: $schema=schema.json\n# "), name
        assert "schema" not in headline(path)
        VALIDATOR.validate(yaml.safe_load(path.read_text("utf-8")))
        VALIDATOR.validate(json.loads(json.dumps(load_config(name).stored())))


@pytest.mark.parametrize(
    ("text", "fits"),
    [
        ("agent: {gama: 0.9}", False),
        ("agent: {name: sac, gama: 0.9}", False),
        ("agent.gama: 0.9", False),
        ("netwrok: {hidden: 64}", False),
        ("agent: {gamma: 1.5}", False),
        ("agent: {gamma: high}", False),
        ("agent: {name: sack}", False),
        ("network: {activation: relu6}", False),
        ("env: {wrappers: [{name: 'a:b', kwarg: {}}]}", False),
        ("agent.gamma: 0.9", True),
        ("agent: {name: 'mine:method', my_key: 3}", True),
        ("{train: {steps: 1e6}, network: {hidden: '64,64'}, log: {wandb: true}, eval: }", True),
        ("env: {wrappers: ['a:b', {name: 'a:b', kwargs: {c: 1}}]}", True),
    ],
)
def test_the_schema_takes_what_fnrl_reads_and_no_mistake(text, fits):
    assert VALIDATOR.is_valid(yaml.safe_load(text)) == fits


def test_the_reference_has_each_key_once():
    page = reference_page()
    assert [key for key in all_keys() if page.count(f"\n| `{key}`") != 1] == []


@pytest.mark.parametrize(
    ("word", "shown"),
    [
        ("agent.gamma", "discount"),
        ("tau", "`1.0` for dqn"),
        ("--learning-starts", "train.warmup"),
        ("network.memory", "`gru` for idqn, vdn, qmix"),
        ("td_lambda", "`0.9` for pqn"),
        ("evaluate_policy", "fnrl.evaluate"),
        ("Polyak", "agent.tau"),
    ],
)
def test_explain_finds_a_key(word, shown, capsys):
    assert main(["explain", "--", word]) == 0
    assert shown in capsys.readouterr().out


@pytest.mark.parametrize("command", EXAMPLES)
def test_each_commands_help_has_examples_that_parse(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    lines = capsys.readouterr().out.partition("\nexample:\n")[2].splitlines()
    assert [parse_arguments(shlex.split(line.partition(">")[0])[1:]).command for line in lines]


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("fnrl tr", "train "),
        ("fnrl train sac-pendu", "sac-pendulum "),
        ("fnrl train sac-pendulum agent.gam", "agent.gamma="),
        ("fnrl train agent.name=rain", "agent.name=rainbow "),
    ],
)
def test_the_shell_completes_without_jax(line, offered):
    asking = {"_ARGCOMPLETE": "1", "COMP_LINE": line, "COMP_POINT": str(len(line))}
    variables = os.environ | asking | {"_ARGCOMPLETE_STDOUT_FILENAME": "offered"}
    code = "import sys; sys.modules['jax'] = None; from fnrl.cli import main; main()"
    subprocess.run([sys.executable, "-c", code], env=variables, check=True)
    assert Path("offered").read_text() == offered


def test_bash_takes_the_completion_code(capsys):
    assert main(["completion", "bash"]) == 0
    code = capsys.readouterr().out + "\ncomplete -p fnrl"
    assert "argcomplete" in subprocess.check_output(["bash", "-c", code], text=True)


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("sac-pendulum --seed 3", "write `seed=VALUE`"),
        ("sac-pendulum --total-timesteps 1000", "train.steps"),
        ("sac-pendulum agent.gamma=0.9,0.99", "fnrl sweep"),
        ("sac-pendulum network.activation=relu,tanh", "fnrl sweep"),
        ("sac-pendulum seeds=1,2,3", "It is a count"),
        ("agent.name=pqn env.id=Breakout-MinAtar", "env.suite=gymnax"),
        ("agent.name=dqn env.id=Pendulum-v1", "Try sac or ppo"),
    ],
)
def test_a_common_mistake_gets_a_hint(words, hint, capsys):
    try:
        status = main(["train", *words.split()])
    except SystemExit as refusal:
        status = refusal.code
    assert status == 2
    assert hint in capsys.readouterr().err


def test_keys_alone_are_a_config(capsys):
    keys = ["agent.name=td3", "env.id=Pendulum-v1", "train.steps=5", "network.hidden=8", "eval.episodes=0"]
    assert main(["train", *keys]) == 0
    (folder,) = Path("runs").iterdir()
    assert load_config(folder).agent.name == "td3"
    assert main(["check", *keys]) == 0
