import json
import re
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import fnrl
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.files import to_json
from tests.marks import slow_unless
from tests.running import assert_same_state, replay, rows, saved, tiny, train
from tests.toy_envs import Walk

MEMORY = {"memory": "lstm", "memory_size": 4, "encoder": [], "previous_reward": True}
WINDOWS = {"sequence_length": 3, "burn_in": 1}
RUNS = {
    "recurrent td3, two seeds": tiny(
        "Walk", {"name": "td3", "noise": "ou", **WINDOWS}, network=MEMORY, seeds=2
    ),
    "sac on mujoco": tiny({"id": "Hopper-v5", "count": 2}, {"name": "sac", "normalize_observations": True}),
    "maddpg on mpe2": tiny({"id": "mpe/simple_speaker_listener-v4"}, "maddpg"),
    "ppo in mid-rollout": tiny("Walk", {"name": "ppo", "rollout_length": 16, "epochs": 2}),
    "masac on a built-in env": tiny({"suite": "builtin", "id": "simple_spread-v4"}, "masac"),
    "a team with memory on the scan driver, two seeds": tiny(
        {"suite": "builtin", "id": "simple_spread-v4"}, {"name": "matd3", **WINDOWS}, network=MEMORY, seeds=2
    ),
    "a JAX env that keeps a key": tiny({"suite": "jax", "factory": "tests.toy_envs:KeyKeeper"}),
    "an env's own snapshot": tiny(
        {
            "factory": "tests.toy_envs:Snapshotting",
            "wrappers": [{"name": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 25}}],
        }
    ),
}


def saved_agents(folder):
    return Checkpoints(Path(folder)).newest().arrays(lambda name: name.startswith("agent."))


def stop_at(step):
    return lambda report: report.metrics["step"] == step


QUICK = [
    "sac on mujoco",
    "ppo in mid-rollout",
    "an env's own snapshot",
    "a team with memory on the scan driver, two seeds",
]


@pytest.mark.parametrize("name", slow_unless(QUICK, RUNS))
def test_a_resume_in_mid_episode_after_replay_has_wrapped_is_exact(name):
    train(RUNS[name], out="unbroken")
    assert train(RUNS[name], out="broken", callbacks=[stop_at(60)]).summary["status"] == "stopped"
    moved = shutil.move("broken", "a mövéd [run]")
    assert train(RUNS[name], out=moved).summary["inexact_resumes"] == []
    assert_same_state("unbroken", moved)
    assert rows("unbroken") == rows(moved)


def test_the_env_gets_the_very_bits_of_the_action_that_was_pending_at_the_save():
    config = tiny({"factory": "tests.toy_envs:Walk", "count": 2}, seeds=2)
    train(config, out="unbroken")
    train(config, {"train.steps": 38})
    train(config)
    assert_same_state("run", "unbroken")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tiny(), {"train.checkpoint_every": 30}, tmp_path_factory.mktemp("unbroken")).out


@pytest.fixture
def run(unbroken):
    return Path(shutil.copytree(unbroken, "run"))


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_a_finished_run_does_nothing_and_more_steps_extend_it(run):
    before = files(run)
    train(tiny())
    assert files(run) == before
    train(tiny(), {"train.steps": 120})
    train(tiny(), {"train.steps": 120}, "straight")
    assert_same_state("run", "straight")
    with pytest.raises(fnrl.ConfigError, match="already at step 120"):
        train(tiny())


def test_logging_evaluating_and_saving_never_change_what_is_learnt(unbroken):
    busy = {
        "log.every": 3,
        "eval.every": 7,
        "eval.episodes": 2,
        "train.checkpoint_every": 11,
        "train.keep_checkpoints": 3,
    }
    train(tiny(), busy | {"log.tensorboard": True})
    assert_same_state("run", unbroken)
    assert Checkpoints(Path("run")).steps() == [66, 77, 80]
    assert any(path.stat().st_size > 1000 for path in Path("run/tensorboard/seed0").iterdir())
    scores = {row["step"]: row["eval_return"] for row in rows("run") if "eval_return" in row}
    assert list(scores) == [*range(7, 80, 7), 80]
    run = json.loads(Path("run/summary.json").read_text())["runs"][0]
    assert (run["return"], run["picked_return"]) == (scores[80], max(scores.values()))


def test_another_changed_setting_is_refused_with_the_difference(run):
    before = files(run)
    with pytest.raises(fnrl.ConfigError, match=r"agent.gamma: 0.99 -> 0.5[\s\S]*train.init_from=run"):
        train(tiny(), {"agent.gamma": 0.5, "train.steps": 100})
    assert files(run) == before


def test_init_from_starts_a_new_run_from_those_networks(run):
    train(tiny(), {"train.init_from": "run", "agent.gamma": 0.5, "train.steps": 5, "seed": 7}, "new")
    old, new = saved("run"), saved("new")
    assert all((old[name] == new[name]).all() for name in old if "kernel" in name)
    assert (new["agent.hyper.gamma"], new["agent.updates"]) == (0.5, 0)
    with pytest.raises(fnrl.ConfigError, match=r"actor.head.kernel` has shape \(8, 1\)"):
        train(tiny(), {"train.init_from": "run", "network.hidden": [9]}, "wider")


@pytest.mark.parametrize("damage", ["a flipped byte", "a lost file", "an empty manifest"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(run, unbroken, damage, caplog):
    largest = max(
        (p for p in (run / "checkpoints/80/replay").rglob("*") if p.is_file()), key=lambda p: p.stat().st_size
    )
    if damage == "a flipped byte":
        data = bytearray(largest.read_bytes())
        data[len(data) // 2] ^= 1
        largest.write_bytes(data)
    elif damage == "a lost file":
        largest.unlink()
    else:
        (run / "checkpoints/80/manifest.json").write_text("")
    (run / "checkpoints/90.partial").mkdir()
    (run / "summary.json").unlink()  # a finished run is left alone
    train(tiny())
    assert "is damaged" in caplog.text
    if damage == "an empty manifest":
        assert_same_state(run, unbroken)
        assert (run / "set-aside/1/80/state.safetensors").is_file()
    for name, array in saved(unbroken).items():
        if name.startswith("agent."):
            np.testing.assert_array_equal(saved_agents(run)[name], array)
    assert rows(run) == rows(unbroken)
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["60", "80"]


def test_the_newest_checkpoint_goes_by_step_and_not_by_time_or_name(run):
    folder = run / "checkpoints"
    for step in (100, 9, 10):
        shutil.copytree(folder / "80", folder / str(step), copy_function=shutil.copy)
    (folder / "999").write_text("a stray file")
    assert Checkpoints(run).newest().path.name == "100"


def test_a_full_disk_leaves_the_last_good_checkpoint_whole(run, unbroken, monkeypatch):
    def full(path):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("fnrl.storage.checkpoints.sync", full)
    with pytest.raises(fnrl.TrainingError, match="No space left"):
        train(tiny(), {"train.steps": 100, "train.keep_checkpoints": 1})
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["60", "80"]
    assert_same_state(run, unbroken)


@pytest.mark.parametrize("file", ["summary.json", "config.yaml", "checkpoints/80/manifest.json"])
def test_a_newer_format_is_refused_by_name(run, file):
    text = (run / file).read_text()
    text = re.sub(r'(format_version"?: )\d', r"\g<1>9", text)
    if file.endswith("manifest.json"):  # with a wrong checksum it would only be damaged
        manifest = {key: value for key, value in json.loads(text).items() if key != "checksum"}
        text = to_json(manifest | {"checksum": zlib.crc32(to_json(manifest).encode())})
    (run / file).write_text(text)
    with pytest.raises(fnrl.ConfigError, match="format version 9"):
        train(run, {"train.steps": 100})


def test_a_folder_that_holds_something_else_is_never_written_to(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.yaml").write_text("mine")
    with pytest.raises(fnrl.ConfigError, match="not a run folder"):
        train(tiny())
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["config.yaml"]


def test_a_second_writer_is_refused():
    with pytest.raises(fnrl.ConfigError, match="another run is writing"):
        train(tiny(), callbacks=[lambda _: train(tiny())])


def test_an_env_that_cannot_be_restored_starts_a_new_episode_and_says_so(caplog):
    train(tiny("Unseeded"), {"train.steps": 30})
    before = saved("run")
    summary = train(tiny("Unseeded"), {"train.steps": 31}).summary
    after = saved("run")
    assert "not exact" in caplog.text
    assert [each["step"] for each in summary["inexact_resumes"]] == [30]
    assert (after["replay.rows.observation"][:, :, :30] == before["replay.rows.observation"]).all()
    assert after["replay.rows.truncated"][0, 0, 29]
    assert after["agent.updates"] == 21


@pytest.mark.parametrize(
    "env",
    [
        {"factory": "tests.toy_envs:Walk", "wrappers": ["gymnasium.wrappers:NormalizeReward"]},
        {
            "factory": "tests.toy_envs:Snapshotting",
            "wrappers": [
                {"name": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 25}},
                "gymnasium.wrappers:NormalizeObservation",
            ],
        },
        {"factory": "tests.toy_envs:Snapshotting"},
    ],
    ids=["a wrapper's rewards", "a wrapper over a snapshot", "a restore that raises"],
)
def test_state_that_does_not_come_back_is_noticed(env, monkeypatch):
    train(tiny(env), {"train.steps": 60, "eval.episodes": 0})
    if "wrappers" not in env:
        monkeypatch.delattr("tests.toy_envs.Snapshotting.fnrl_restore")
    assert len(train(tiny(env), {"train.steps": 61, "eval.episodes": 0}).summary["inexact_resumes"]) == 1


def test_evaluation_leaves_the_global_generators_of_a_training_env_alone():
    for out, every in (("quiet", 0), ("busy", 7)):
        train(tiny("GlobalWalk"), {"eval.every": every}, out)
    assert_same_state("quiet", "busy")


def test_a_run_whose_checkpoints_were_deleted_is_never_started_again(run):
    shutil.rmtree(run / "checkpoints")
    before = files(run)
    train(tiny())
    with pytest.raises(fnrl.ConfigError, match="no checkpoint to go on from"):
        train(tiny(), {"train.steps": 100})
    assert files(run) == before


def test_a_whole_save_that_was_killed_before_taking_its_name_is_used(run):
    (run / "checkpoints/80").rename(run / "checkpoints/80.partial")
    assert train(tiny(), callbacks=[lambda _: pytest.fail("it trained again")]).summary["steps"] == 80


def test_a_callbacks_exception_saves_first():
    def upload(report):
        raise ConnectionError

    with pytest.raises(ConnectionError):
        train(tiny(), callbacks=[upload])
    assert Checkpoints(Path("run")).steps() == [20]


def test_the_first_action_after_init_from_is_the_loaded_networks(run):
    overrides = {"train.warmup": 0, "train.steps": 1, "agent.noise_scale": 0, "seed": 5}
    train(tiny(), overrides | {"train.init_from": "run"}, "new")
    stored = replay("new")
    expected = fnrl.load_policy("run").act(stored["observation"][0, 0], {})[0]
    assert stored["action"][0, 0] == pytest.approx(expected, abs=1e-6)


def test_without_saved_replay_updates_wait_for_new_steps():
    train(tiny(), {"train.steps": 30, "replay.save": False})
    assert not any(name.startswith("replay") for name in saved("run"))
    summary = train(tiny(), {"train.steps": 60}).summary
    assert (summary["updates"], len(summary["inexact_resumes"])) == (40, 1)
    assert saved("run")["replay.rows.reward"].shape == (1, 1, 30)


@pytest.mark.parametrize(
    ("trouble", "raised"),
    [("SIGINT", KeyboardInterrupt), ("SIGTERM", SystemExit), ("raise", fnrl.TrainingError)],
)
def test_a_signal_or_an_envs_exception_saves_and_the_run_goes_on_exactly(trouble, raised, unbroken):
    overrides = {"env.kwargs": {"trouble": trouble, "at": 45}}
    with pytest.raises(raised):
        train(tiny(), overrides)
    assert Checkpoints(Path("run")).steps() == [44 if trouble == "raise" else 45]
    Path("mended").touch()
    train(tiny(), overrides)
    assert_same_state("run", unbroken)
    assert rows("run") == rows(unbroken)


@pytest.mark.parametrize("source", ["observation", "reward"])
def test_nan_from_the_env_stops_the_run_and_keeps_the_last_good_checkpoint(source):
    with pytest.raises(fnrl.TrainingError, match=f"the env's {source} at step 50"):
        train(tiny(), {"env.kwargs": {"trouble": f"nan {source}", "at": 50}, "train.checkpoint_every": 30})
    assert Checkpoints(Path("run")).steps() == [30, 40]
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"


def test_a_huge_learning_rate_is_caught_in_the_update():
    with pytest.raises(fnrl.TrainingError, match=r"losses or gradients at step \d+"):
        train(tiny(agent={"name": "sac", "actor_lr": 1e6, "critic_lr": 1e6, "alpha_lr": 1e6}))


def test_one_seed_that_diverges_is_marked_and_the_rest_go_on():
    troubles = iter([None, None, "nan reward", None])  # the trial's env and evaluation's come first

    result = train(tiny({"factory": lambda: Walk(next(troubles), 30)}, seeds=2))
    assert [run["failed"] for run in result.summary["runs"]] == [True, False]
    assert result.returns[0] is None
    assert [row["seed"] for row in rows("run") if row["step"] == 80] == [1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.steps": 2**31}, "neither may pass"),
        ({"replay.capacity": 2**31 - 1, "seeds": 1000}, r"GiB.*replay\.capacity"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_at_the_start(overrides, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        train(tiny(), overrides)
