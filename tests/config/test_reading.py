import pytest

import fnrl
from fnrl.config.presets import presets
from fnrl.config.schema import differences
from fnrl.config.sources import default_out, load_config, parse_overrides
from fnrl.config.yaml_text import dump_yaml

CLEAN = """env:
  id: Pendulum-v1
agent:
  name: sac
  actor_lr: 0.0003
network:
  hidden: [8, 16]
train:
  steps: 1000000
"""


def load(tmp_path, content, *words):
    (tmp_path / "c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(tmp_path / "c.yaml", parse_overrides(words))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.0003", "3e-4").replace("1000000", "1e6"),
        CLEAN.replace("0.0003", "'3e-4'").replace("1000000", '"1e6"'),
        CLEAN.replace("1000000", "1_000_000").replace("sac", "SAC"),
        CLEAN.replace("1000000", "1.0e+6").replace("[8, 16]", "08, 016"),
        CLEAN.replace("train:\n  steps", "replay:\ntrain.steps"),
    ],
)
def test_files_as_people_save_them_equal_the_clean_one(tmp_path, content):
    assert load(tmp_path, content) == load(tmp_path, CLEAN)


def test_overrides_as_people_type_them(tmp_path):
    words = [
        "network.hidden=256,256",
        "network.critic_hidden=32",
        "network.memory=GRU",
        "env.kwargs.n=1e3",
        "env.kwargs.g=1e-3",
    ]
    config = load(
        tmp_path, CLEAN, *words, "env.kwargs.time=1:30", "env.kwargs.code=010", "env.wrappers=a:b,c:d"
    )
    assert (config.network.hidden, config.network.critic_hidden, config.network.memory) == (
        (256, 256),
        (32,),
        "gru",
    )
    assert repr(config.env.kwargs) == repr({"n": 1000, "g": 0.001, "time": "1:30", "code": 10})
    assert [wrapper.name for wrapper in config.env.wrappers] == ["a:b", "c:d"]
    assert load(tmp_path, dump_yaml(config.stored())) == config


def test_env_kwargs_are_stored_as_they_were_given_or_refused(tmp_path):
    config = load(tmp_path, CLEAN, "env.kwargs={z: [0.7, .inf], r: {0: 1.5}, n: .nan, s: '1e3'}")
    again = load(tmp_path, dump_yaml(config.stored()))
    assert repr(again.env.kwargs) == "{'z': [0.7, inf], 'r': {0: 1.5}, 'n': nan, 's': '1e3'}"
    assert not differences(again.flat(), config.flat())
    with pytest.raises(fnrl.ConfigError, match="cannot hold a range"):
        load_config("sac-pendulum", {"env.kwargs.goals": range(3)})


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 8}]\n" for i in range(12)
)


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        (CLEAN, ["agent.gama=1"], "Did you mean `agent.gamma`"),
        (CLEAN, ["agnet.gamma=1"], "Did you mean `agent`"),
        (CLEAN, ["gamma=1"], "Did you mean `agent.gamma`"),
        (CLEAN, ["train.batch_size=1"], "It is `replay.batch_size`"),
        (CLEAN, ["agent.gamma=1.5"], "`agent.gamma` should be at least 0 and at most 1, but is 1.5"),
        (CLEAN, ["agent.gamma=nan"], "agent.gamma"),
        (CLEAN, ["agent.gamma=0,99"], "agent.gamma"),
        (CLEAN, ["train.steps=1.5"], "train.steps"),
        (CLEAN, ["train.steps=true"], "train.steps"),
        (CLEAN, ["network.layer_norm=2"], "network.layer_norm"),
        (CLEAN, ["agent.target_noise=2"], "does not apply to sac"),
        (CLEAN, ["agent.name=ppo", "replay.capacity=5"], "does not apply to ppo"),
        (CLEAN, ["agent.name=a3c"], "should be one of"),
        (CLEAN, ["env.id=null"], "needs `env.id` or `env.factory`"),
        (CLEAN, ["agent=sac"], "agent.name: sac"),
        (CLEAN, ["seed=1", "seed=2"], "given twice"),
        (CLEAN, ["seed"], "key=value"),
        (CLEAN + "  steps: 5\n", [], "line 10 repeats the key `steps`"),
        (CLEAN.replace("  id", "  kwargs: {g: 1, g: 2}\n  id"), [], "repeats the key `g`"),
        (CLEAN.replace("  id", "\tid"), [], "not tabs"),
        (CLEAN + "seed: !!python/object/apply:os.getpid []", [], "python/object"),
        (("# é\n" + CLEAN).encode("latin-1"), [], "line 1 is not UTF-8"),
        (CLEAN.encode("utf-16-le"), [], r"c\.yaml: it is not UTF-8 text"),
        (CLEAN.encode("utf-16")[:-1], [], r"c\.yaml: it is not UTF-8 text"),
        (CLEAN + "\x1a", [], "U\\+001A, which YAML does not allow"),
        ("- a\n- b\n", [], "should hold sections"),
        ("", [], "should hold sections"),
        (BOMB, [], "expands past the limit"),
        ("a: &a [*a]", [], "expands past the limit"),
        ("a: " + "[" * 5000, [], "nests deeper|nesting depth"),
        ("#" * 300_000, [], "longer than the limit"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_mistake_is_named(tmp_path, content, words, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        load(tmp_path, content, *words)


@pytest.mark.parametrize("name", presets())
def test_a_presets_resolved_config_reads_back_the_same(tmp_path, name):
    config = load_config(name)
    assert load(tmp_path, dump_yaml(config.stored())) == config


def test_default_folders_differ_whenever_the_overrides_do():
    changes = [
        {},
        {"seed": 1},
        {"env.id": "a/b"},
        {"env.id": "a:b"},
        {"env.id": "a b"},
        {"env.id": "ab"},
        {"env.id": "../" * 99},
    ]
    folders = [default_out("sac-pendulum", overrides) for overrides in changes]
    assert [str(folder) for folder in folders[:2]] == ["runs/sac-pendulum", "runs/sac-pendulum-seed=1"]
    assert len(set(folders)) == len(changes)
    assert "0x" not in str(default_out("sac-pendulum", {"env.factory": load}))
    assert all(len(folder.parts) == 2 for folder in folders)
