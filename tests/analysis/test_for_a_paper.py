"""Tables for a terminal and for LaTeX, and figures that can be read."""

import itertools
import sys

import numpy as np
import pytest

import fnrl
from fnrl.cli import main
from fnrl.cli.terminal import aligned
from tests.analysis.logs import write_run


def write_sweep(rates, widths):
    for rate, width in itertools.product(rates, widths):
        score = 100 * width / 64 - 50 * abs(np.log10(rate) + 3)
        overrides = {"agent.actor_lr": rate, "network.hidden": [width]}
        write_run(
            f"grid/agent.actor_lr={rate}_network.hidden={width}", [score, score + 9], overrides=overrides
        )


def legend_of(axes):
    return [text.get_text().strip() for text in (axes.get_legend() or axes.figure.legends[0]).get_texts()]


def test_a_terminal_gets_a_sorted_table_that_fits_and_a_pipe_gets_markdown(capsys, monkeypatch):
    long_name = "[red]" + "a-long-name-" * 6
    write_run("low", [-1234.5, -1100])
    write_run(long_name, [5000, 7000, None])
    assert main(["compare", "low", long_name]) == 0
    assert capsys.readouterr().out.startswith("| method | tasks |")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert main(["compare", "low", long_name]) == 0
    text = capsys.readouterr().out
    assert max(map(len, text.splitlines())) <= 100
    assert text.index("[red]a-long") < text.index("3, 1 failed") < text.index("\nlow ")
    assert "3588.50 [" in text
    assert "at step 200" in text


def test_latex_escapes_names_and_marks_the_best(capsys):
    write_run("a", [-2, -4])
    write_run("b", [1, 3])
    assert main(["compare", "a", "b", "--latex", "--labels", r"50%_{x}\y", "[ours]"]) == 0
    printed = capsys.readouterr()
    assert "[ours] is b" in printed.err
    lines = printed.out.splitlines()
    assert lines[-5].startswith(r"{50\%\_\{x\}\textbackslash{}y} & 2 & $-3.00\;[-15.71, 9.71]$")
    assert lines[-4].startswith(r"{[ours]} & 2 & $\mathbf{2.00}\;[-10.71, 14.71]$")
    with pytest.raises(fnrl.ConfigError, match="one for each of these 2: a, b"):
        fnrl.compare("a", "b", labels=["only"])


def test_labels_are_kept_as_they_were_typed():
    write_run("a", [1, 2])
    write_run("b", [3, 4])
    (axes,) = fnrl.plot("a", "b", labels=["w/ norm", "w/o norm"]).axes
    assert legend_of(axes) == ["w/ norm (2 seeds)", "w/o norm (2 seeds)"]


def test_a_table_of_many_columns_keeps_its_names():
    header = ["point", *(f"eval_info/a_long_name_{index}" for index in range(5))]
    text = aligned(header, [["agent.gamma=0.9", *"12345"]])
    assert text.splitlines()[-1].split() == ["agent.gamma=0.9", *"12345"]


def test_a_legend_names_what_differs_and_covers_no_curve():
    write_sweep([1e-4, 1e-3, 1e-2], [32, 64])
    figure = fnrl.plot("grid")
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert legend_of(axes)[0] == "actor_lr=0.0001, hidden=[32] (2 seeds)"
    legend = axes.get_legend().get_window_extent()
    assert 0 <= legend.y0 < legend.y1 < axes.xaxis.label.get_window_extent().y0


def test_a_large_sweep_shows_its_best_few_and_the_score_against_each_setting():
    write_sweep([1e-4, 1e-3, 1e-2], [32, 64, 128, 256])
    curves, by_rate, by_width = fnrl.plot("grid").axes
    assert (len(curves.lines), len(legend_of(curves))) == (12, 5)
    assert legend_of(curves)[0] == "actor_lr=0.001, hidden=[256] (2 seeds)"
    assert (by_rate.get_xlabel(), by_width.get_xlabel()) == ("agent.actor_lr", "network.hidden")
    np.testing.assert_allclose(by_rate.lines[-1].get_ydata(), [142, 192, 142])


def test_smoothing_and_log_axes_lose_no_negative_value():
    write_run("a", [-8])
    (axes,) = fnrl.plot("a", smooth=2, log_x=True, log_y=True).axes
    assert axes.lines[0].get_ydata().tolist() == [-4, -6]
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "symlog")


def test_performance_profiles_scale_each_task_and_count_them_equally():
    for method, small, large in (("a", [0, 1], [1000]), ("b", [4, 4], [0])):
        write_run(f"{method}/small", small, "Small-v0")
        write_run(f"{method}/large", large, "Large-v0")
    first, second = fnrl.plot("a", "b", profile=True).axes[0].lines
    assert first.get_ydata()[[0, 20, 100, 200]].tolist() == [0.75, 0.75, 0.5, 0]
    assert second.get_ydata()[[0, 20, 100, 200]].tolist() == [0.5, 0.5, 0.5, 0]
