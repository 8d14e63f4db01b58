"""Evaluates the runs, writes their rows of metrics, and shows the rows to callbacks."""

import functools
import itertools
import logging
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.agents.agent import Agent
from fnrl.agents.build import build_public_agent
from fnrl.agents.multi_agent.own_team import batch_by_name
from fnrl.algorithms.common.config import AgentSettings
from fnrl.algorithms.common.distributional import CLIPPED, MOSTLY
from fnrl.algorithms.common.optimizer import OptimizerConfig, Role, lr_factor
from fnrl.core.trees import take
from fnrl.core.types import Transition, Tree, float_dtype
from fnrl.envs.base import EVALUATION, HELD_OUT, Copies
from fnrl.envs.host.batched import BatchedEnv
from fnrl.envs.host.batches import SeparateCopies
from fnrl.envs.jax.adapter import PackedJaxEnv
from fnrl.envs.jax.stepped import SteppedJaxEnv
from fnrl.errors import ConfigError, Diverged
from fnrl.evaluation.diagnostics import SAMPLE_SIZE, Diagnostics
from fnrl.evaluation.evaluator import Evaluator, Score
from fnrl.policies.policy import Policy
from fnrl.runs.callbacks import Callback, Report, call_back
from fnrl.runs.group import Run, RunGroup
from fnrl.runs.plan import Plan
from fnrl.runs.saving import Saver, current_policies
from fnrl.runs.writer import RunWriter
from fnrl.spaces.tasks import Team
from fnrl.storage.metrics_log import Row, summarize
from fnrl.storage.migrations import absent
from fnrl.storage.policy_file import policy_path, read_policy_file
from fnrl.training import distributed
from fnrl.training.driver import Driver, only
from fnrl.training.tally import MetricSums, over_shards

log = logging.getLogger("fnrl")
_ROLES: tuple[Role, ...] = ("actor", "critic")
_CLIPPED_UPDATES = 200  # fewer do not tell a range that is too narrow from critics that have only begun


class Reporter:
    def __init__(
        self,
        plan: Plan,
        driver: Driver,
        group: RunGroup,
        saver: Saver,
        each_step: Callable[[], None],
        callbacks: Sequence[Callback],
    ) -> None:
        self._plan = plan
        self._driver = driver
        self._group = group
        self._saver = saver
        self._max_steps = plan.config.eval.step_cap(plan.envs.evaluation_identity.time_limit)
        log_config, deterministic = plan.config.log, plan.config.train.deterministic_kernels

        def evaluator(max_steps: int) -> Evaluator:
            return Evaluator(
                plan.agent, max_steps, log_config.info, each_step, log_config.info_sums, deterministic
            )

        self._evaluator = evaluator(self._max_steps)
        self._named_evaluators = {
            name: evaluator(plan.config.eval.step_cap(env.time_limit))
            for name, env in plan.envs.named.items()
        }
        self._unclipped_at = [group.progress.updates] * len(group.runs)
        self._callbacks = [*plan.callbacks, *callbacks]
        self._diagnostics = Diagnostics(
            plan.config.log.diagnostics, plan.agent, plan.task, plan.config.network.recurrent
        )
        self._stepped = functools.cache(lambda env: SeparateCopies([SteppedJaxEnv(env)]))
        self._policy = Policy(plan.task, plan.agent, None, plan.config.env.action_repeat)
        self._warned: set[str] = set()
        self._last_step = group.progress.step
        self._last_time = time.perf_counter()
        self.recent_return: float | None = None  # of training episodes, for the progress bar
        self.stopped: set[RunWriter] = set()  # the folders that a callback has asked to stop

    def report(self, evaluate_on: PackedJaxEnv | Copies | None) -> None:
        """One row for each run that has not failed, with an evaluation if there is an env for it."""
        evaluate = evaluate_on is not None
        step = self._group.progress.step
        speed = (step - self._last_step) / (time.perf_counter() - self._last_time)
        # In a job every process has to take part in gathering them, though only the leader has callbacks.
        needs_states = self._callbacks or self._plan.config.log.diagnostics or distributed.is_multiprocess()
        states = self._driver.read(lambda state: state.agent) if needs_states else None
        policies = current_policies(self._driver) if evaluate or needs_states else []
        # Evaluation can be interrupted, so it comes before anything is written.
        scores = {} if evaluate_on is None else self._evaluate(evaluate_on, policies)
        self._fail_unscored(scores)
        more = self._diagnosed(states, evaluate_on)
        for run in self._group.healthy if evaluate else ():
            more[run.slot] |= self._on_named_envs(run, policies[run.slot])
        with self._saver.changing_folders():
            rows = self._write_rows(speed, scores, policies, more)
        if returns := [row["episode_return"] for row in rows.values() if "episode_return" in row]:
            self.recent_return = float(np.mean(returns))
        if distributed.is_leader():
            self._call_back(rows, policies, states)
        self._fail_clipped(rows)
        self._last_step = step
        self._last_time = time.perf_counter()

    def score_held_out(self, env: PackedJaxEnv | Copies, was_stopped: bool) -> None:
        """Scores the best policies, and those at which a callback stopped, on episodes that picked none."""
        distributed.barrier()  # the leader has written the best policies
        policies = current_policies(self._driver)
        for run in self._group.runs:
            progress = run.progress
            if progress.picked_return is not None and progress.best_return is None:
                path = policy_path(run.writer.path, progress.seed, best=True)
                latest = functools.partial(operator.getitem, policies, run.slot)
                params = absent.agent_state(latest(), read_policy_file(path)[1], latest, str(path))
                if not (score := self._score(env, params, run, HELD_OUT)).error:
                    progress.best_return, progress.best_metrics = score.mean, dict(score.metrics)
                    self._saver.note_changed()
            if (
                was_stopped
                and run.writer in (self.stopped or self._group.writers)
                and progress.return_at(self._group.progress.step) is not None
            ):
                run.writer.stopped_returns[progress.seed] = self._score(
                    env, policies[run.slot], run, HELD_OUT
                ).mean

    def _score(self, env: PackedJaxEnv | Copies, params: Tree, run: Run, purpose: int = EVALUATION) -> Score:
        config = self._plan.config
        with self._plan.envs.beside_training(config.eval_env):
            # `fnrl eval` plays the first stream of held-out episodes.
            score = self._evaluator.score(
                env, params, run.progress.seed, config.eval.episodes, purpose, purpose == HELD_OUT
            )
        return score._replace(reports_success=run.writer.progress.reports_success)

    def _on_named_envs(self, run: Run, params: Tree) -> Row:
        row: Row = {}
        for name, env in self._plan.envs.named.items():
            settings = self._plan.config.named_eval_envs[name]
            evaluator = self._named_evaluators[name]
            with self._plan.envs.beside_training(settings):
                score = evaluator.score(
                    env if isinstance(env, PackedJaxEnv | BatchedEnv) else SeparateCopies([env]),
                    params,
                    run.progress.seed,
                    self._plan.config.eval.episodes,
                )
            if score.error:  # a policy may well break an env that it never trained on
                self._warn_once(f"`eval.envs.{name}` has no score where it met {score.error}.")
                continue
            row |= {
                f"eval_env/{name}/{key.removeprefix('eval_')}": value for key, value in score.metrics.items()
            }
        return row

    def _diagnosed(self, states: Tree, env: PackedJaxEnv | Copies | None) -> dict[int, Row]:
        names = self._plan.config.log.diagnostics
        batches = self._driver.look(0, SAMPLE_SIZE, None) if "dormant" in names else None
        rows: dict[int, Row] = {}
        for run in self._group.healthy:
            state, batch = take((states, batches), run.slot)
            rows[run.slot] = self._diagnostics.of_networks(state, batch)
            if env is not None and "q_bias" in names:
                copies = self._stepped(env) if isinstance(env, PackedJaxEnv) else env
                with self._plan.envs.beside_training(self._plan.config.eval_env):
                    rows[run.slot]["q_bias"] = self._diagnostics.q_bias(
                        copies, state, run.progress.seed, self._max_steps
                    )
        return rows

    def _fail_clipped(self, rows: dict[int, Row]) -> None:
        """Without `agent.return_bound`, nothing brings returns into a categorical critic's range."""
        for slot, row in rows.items():
            run = self._group.runs[slot]
            if CLIPPED not in row or run.writer.config.agent.numbers().get("return_bound"):
                continue
            if row[CLIPPED] <= MOSTLY:
                self._unclipped_at[slot] = row["updates"]
            elif row["updates"] - self._unclipped_at[slot] >= _CLIPPED_UPDATES:
                self._saver.save()
                self._saver.keep_agent_of(run)
                self._group.fail(
                    run,
                    f"{row[CLIPPED]:.0%} of the critics' targets lay beyond their range at step "
                    f"{row['step']:,}. Widen `agent.value_min` and `agent.value_max`, or set "
                    "`agent.return_bound` within them",
                )
        if not self._group.healthy:
            raise Diverged(self._group.why_all_failed())

    def _evaluate(self, env: PackedJaxEnv | Copies, policies: Sequence[Tree]) -> dict[int, Score]:
        settings = self._plan.config.eval
        scores = {run.slot: self._score(env, policies[run.slot], run) for run in self._group.healthy}
        if any(score.capped for score in scores.values()):
            self._warn_once(f"Evaluation stopped an episode at `eval.max_steps`, {self._max_steps}.")
        wanted = [settings.best_by, *(f"eval_info/{key}" for key in self._plan.config.log.info)]
        scored = [score.metrics for score in scores.values() if not score.error]
        for name in dict.fromkeys(wanted):
            if scored and not any(name in metrics for metrics in scored):
                outcome = (
                    "the return picks the best policy" if name == settings.best_by else "it is not logged"
                )
                self._warn_once(f"No evaluation episode ended with `{name}` in its info, so {outcome}.")
        return scores

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def _fail_unscored(self, scores: dict[int, Score]) -> None:
        """A seed whose evaluation met NaN has failed, as it would have in training."""
        step = self._group.progress.step
        failing = [
            (run, error) for run in self._group.healthy if scores and (error := scores[run.slot].error)
        ]
        if failing and len(failing) == len(self._group.healthy):
            self._saver.save()  # what was learnt is sound, so the run can resume once its env is fixed
        for run, error in failing:
            self._saver.keep_agent_of(run)
            self._group.fail(run, f"{error} at step {step:,}")
        if not self._group.healthy:
            raise Diverged(self._group.why_all_failed())

    def _write_rows(
        self, speed: float, scores: dict[int, Score], policies: Sequence[Tree], more: dict[int, Row]
    ) -> dict[int, Row]:
        """Returns them by slot, and starts the sums of the next rows."""
        of_shards = self._driver.read(lambda state: state.tally)
        tally = over_shards(of_shards)
        rows = {}
        if tally.info.total[:, 0, 1].any() or any("success" in score.info for score in scores.values()):
            for writer in self._group.writers:
                writer.progress.reports_success = True
        for run in self._group.healthy:
            row = self._training_row(run, take(tally, run.slot), speed)
            if score := scores.get(run.slot):
                score = score._replace(reports_success=run.writer.progress.reports_success)
                row |= score.metrics
                run.writer.note_score(run.progress, score, self._plan.task, policies[run.slot])
                named = {key: value for key, value in more[run.slot].items() if key.startswith("eval_env/")}
                run.progress.metrics = (run.progress.metrics or {}) | named or None
            row |= more[run.slot]
            run.writer.write_row(row)
            rows[run.slot] = row
        self._driver.write(only(tally=jax.tree.map(np.zeros_like, of_shards)))
        for writer in self._group.writers:
            writer.progress.reported_step = writer.progress.step
            writer.progress.incomplete_metrics = []
        return rows

    def _training_row(self, run: Run, tally: MetricSums, speed: float) -> Row:
        progress = run.writer.progress
        row = {
            "step": progress.step,
            "seed": run.progress.seed,
            "updates": progress.updates,
            "seconds": progress.seconds,
            "steps_per_second": speed,
        }
        row |= summarize(tally, self._plan.iteration, progress.incomplete_metrics, progress.reports_success)
        return row | _scheduled_rates(run.writer.config.agent, progress.updates)

    @functools.cached_property
    def _public_agent(self) -> Agent:
        return build_public_agent(
            self._plan.task, self._plan.config.agent, self._plan.config.network, self._plan.agent
        )

    def _sample(self, slot: int, numbers: Iterator[int], count: int, window: int | None) -> Transition:
        if distributed.is_multiprocess():
            raise ConfigError(
                "`report.sample` needs a job of one process: the others hold shares of the data"
            )
        batch = take(self._driver.look(next(numbers), count, window), slot)
        task = self._plan.task
        return jax.device_put(batch_by_name(task, batch) if isinstance(task, Team) else batch)

    def _call_back(self, rows: dict[int, Row], policies: Sequence[Tree], states: Tree) -> None:
        for slot, row in rows.items() if self._callbacks else ():
            writer = self._group.runs[slot].writer
            report = Report(
                row,
                self._policy._with_params(policies[slot]),
                tuple(
                    run.progress.seed for run in self._group.runs if run.writer is writer and run.slot in rows
                ),
                writer.path,
                self._public_agent,
                jax.device_put(take(states, slot)),
                [functools.partial(self._sample, slot, itertools.count(1))],
            )
            if call_back(self._callbacks, report):
                self.stopped.add(writer)
            if report._added:  # a row of its own, since a callback may expect to find the first on disk
                place = {key: row[key] for key in ("step", "seed", "updates", "seconds", "steps_per_second")}
                writer.write_row(place | report._added)


def _scheduled_rates(agent: AgentSettings, updates: int) -> Row:
    """The learning rates of the next update, unless they never change."""
    settings = dict(agent)
    if settings.get("lr_schedule", "constant") == "constant":
        return {}
    hyper = {"lr_final_fraction": jnp.asarray(settings["lr_final_fraction"], float_dtype())}
    return {
        f"{role}_lr": settings[f"{role}_lr"]
        * float(lr_factor(cast(OptimizerConfig, agent), role, hyper, jnp.asarray(updates)))
        for role in _ROLES
        if f"{role}_lr" in settings
    }
