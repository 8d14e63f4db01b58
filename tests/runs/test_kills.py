from benchmarks.kill_and_resume import trial


def test_a_run_killed_twice_once_in_a_save_ends_as_its_twin(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "compiled"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    monkeypatch.setattr(
        "benchmarks.kill_and_resume.JOBS",
        {"short": (["ppo-cartpole", "env.count=2", "agent.epochs=1"], 2000)},
    )
    assert "identical after 2 kills" in trial("short", 2, tmp_path)
