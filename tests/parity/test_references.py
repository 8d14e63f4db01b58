import ast
from dataclasses import replace
from pathlib import Path

import pytest

from tests.marks import slow_unless
from tests.parity.cases import CASES, CHOICE_CASES, DATA_CASES, METHOD_CASES
from tests.parity.choice_pair import ChoicePair
from tests.parity.data_pair import DataPair
from tests.parity.method_pair import MethodPair
from tests.parity.pair import Pair, first_step, long_run

KINDS = {Pair: CASES, MethodPair: METHOD_CASES, DataPair: DATA_CASES, ChoicePair: CHOICE_CASES}
EVERY_CASE = {name: (case, kind) for kind, cases in KINDS.items() for name, case in cases.items()}
BASE_CASES = ["DDPG", "TD3", "SAC", "MADDPG", "PPO"]


@pytest.mark.parametrize("name", slow_unless(BASE_CASES, list(EVERY_CASE)))
def test_losses_and_raw_gradients_of_one_step_in_float32(name):
    # In two of these the critic's head starts smaller than Adam's first step, which optax's float32 bias
    # correction gets wrong by 6e-6. In the third, terms of size 1 cancel to a loss of 1e-4.
    is_delicate = name in ("classic-ddpg", "classic-ddpg-rnn", "classic-actor-critic")
    replace(first_step(*EVERY_CASE[name]), tolerance=1e-4 if is_delicate else 1e-5).check()


@pytest.mark.parametrize("name", EVERY_CASE)
def test_every_metric_weight_and_moment_in_float64(name):
    """A wrong term shows within a few updates, and the base cases show that no error builds up."""
    long_run(*EVERY_CASE[name], updates=100 if name in BASE_CASES else 24).check()


def test_the_references_share_no_code_with_fnrl():
    imported = set()
    for path in (Path(__file__).parent / "reference").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                imported.add(node.module.partition(".")[0])
    assert imported == {"copy", "math", "torch"}
