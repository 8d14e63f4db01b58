"""summary.json. Its version is the run folder's, and covers metrics.jsonl too."""

from fnrl.storage.migrations import Chain, Stored

_NORMALIZERS = {
    f"gymnasium.wrappers{module}:NormalizeReward"
    for module in ("", ".stateful_reward", ".vector", ".vector.stateful_reward")
}


def _to_2(summary: Stored) -> Stored:
    """A best policy's return came from the episodes that picked it."""

    def upgraded_run(run: Stored) -> Stored:
        # A last evaluation that met NaN left no return, and at first no mark of failure.
        met_nan = run.get("return") is None and run.get("evaluated_step", -1) == summary.get("steps")
        failed = bool(run.get("failed") or (met_nan and summary.get("status") == "finished"))
        return run | {"best_return": None, "picked_return": run.get("best_return"), "failed": failed}

    runs = [upgraded_run(run) if isinstance(run, dict) else run for run in summary.get("runs") or ()]
    return {"returns_note": None} | summary | {"runs": runs, "record": None}


def first_returns_note(wrappers: list[Stored]) -> str | None:
    """Version 1 reported rewards from above the wrappers, and its first summaries did not say so."""
    names = (wrapper["name"] for wrapper in wrappers if wrapper["name"] in _NORMALIZERS)
    return next((f"Returns are normalised by {name}, and are not the env's own." for name in names), None)


CHAIN: Chain = (_to_2,)
