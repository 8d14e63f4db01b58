"""The estimates, and how often their intervals miss the truth."""

import numpy as np
import pytest
from scipy import stats

import fnrl
from benchmarks.intervals import SEEDS, SUITES, simulate, simulate_over_tasks
from fnrl.analysis import statistics
from tests.analysis.logs import write_scores


def test_on_one_task_the_means_interval_is_students():
    scores = np.array([3.0, 9, 4, 1])
    wanted = stats.ttest_1samp(scores, 0).confidence_interval()
    assert statistics.mean([scores])["interval"] == pytest.approx(list(wanted))
    assert statistics.mean([scores, scores[:1]])["interval"] is None


@pytest.mark.parametrize("shape", [(1, 3), (1, 5), (3, 2), (7, 5), (4, 10)])
def test_with_equal_seeds_the_iqm_is_the_trimmed_mean_of_all_runs(shape):
    scores = np.random.default_rng(0).exponential(size=shape)
    assert statistics.interquartile_mean(list(scores))["value"] == pytest.approx(
        stats.trim_mean(scores, 0.25, None)
    )


def test_a_task_with_more_seeds_weighs_no_more():
    sample = [np.zeros(2), np.ones(30)]
    assert [
        each(sample)["value"] for each in (statistics.mean, statistics.interquartile_mean)
    ] == pytest.approx([0.5, 0.5])


def test_the_probability_counts_a_tie_as_half_and_a_clean_sweep_of_few_seeds_proves_little():
    assert statistics.probability_of_improvement([np.array([1, 3])], [np.array([1, 2])])["value"] == 2.5 / 4
    found = statistics.probability_of_improvement([np.arange(3) + 9], [np.arange(3)])
    assert found["interval"] == pytest.approx(list(stats.binomtest(3, 3).proportion_ci()))


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("suite", SUITES)
def test_no_interval_misses_normal_scores_more_than_8_times_in_100(suite, seeds):
    misses = simulate("normal", suite, seeds, trials=600)
    assert max(misses.mean, misses.iqm, misses.improvement) <= 0.08
    assert seeds < 3 or misses.width <= 1.5


@pytest.mark.parametrize("seeds", [3, 10])
@pytest.mark.parametrize("suite", ["one task", "overlapping"])
def test_nor_does_that_of_the_median_the_optimality_gap_or_a_profile(suite, seeds):
    assert max(simulate_over_tasks("normal", suite, seeds, trials=400)) <= 0.08


def test_the_median_is_of_the_tasks_means_and_the_gap_counts_nothing_above_1():
    sample = [np.array([0.0, 0.4]), np.array([0.5, 2.5]), np.array([0.6, 0.6])]
    assert statistics.median(sample)["value"] == pytest.approx(0.6)
    assert statistics.optimality_gap(sample)["value"] == pytest.approx((0.8 + 0.25 + 0.4) / 3)


@pytest.mark.parametrize("seeds", SEEDS)
def test_the_intervals_of_scaled_scores_hold_too(seeds):
    rng, misses = np.random.default_rng(0), 0
    for _ in range(300):
        scores = rng.normal(size=(2, 4, seeds)) + np.array([0, 1])[:, None, None]
        curves = {(f"m{m}", f"t{t}"): scores[m, t] for m in range(2) for t in range(4)}
        low, high = fnrl.compare(write_scores("scores.csv", curves))[0]["final_mean"]["interval"]
        misses += not low <= np.mean(-scores.min((0, 2)) / np.ptp(scores, (0, 2))) <= high
    assert misses <= 0.08 * 300


@pytest.mark.parametrize("seeds", SEEDS)
def test_a_plots_band_holds_the_true_curve(seeds):
    values = np.random.default_rng(0).normal(size=(seeds, 200))
    path = write_scores("scores.csv", {("a", "t"): [dict(enumerate(own, 1)) for own in values]})
    x, y = fnrl.plot(path).axes[0].collections[0].get_paths()[0].vertices.T
    misses = np.mean([y[x == step].min() > 0 or y[x == step].max() < 0 for step in range(1, 201)])
    assert 0 < misses <= 0.08
