import ast
from pathlib import Path

import pytest

from tests.parity.cases import CASES, CHOICE_CASES, DATA_CASES, METHOD_CASES
from tests.parity.choice_pair import ChoicePair
from tests.parity.data_pair import DataPair
from tests.parity.method_pair import MethodPair
from tests.parity.pair import first_step, long_run


@pytest.mark.parametrize("name", CASES)
def test_losses_and_raw_gradients_of_one_step_in_float32(name):
    first_step(CASES[name]).check()


@pytest.mark.parametrize("name", CASES)
def test_everything_after_100_updates_in_float64(name):
    long_run(CASES[name]).check()


@pytest.mark.parametrize("name", METHOD_CASES)
def test_a_methods_losses_and_raw_gradients_of_one_step_in_float32(name):
    first_step(METHOD_CASES[name], MethodPair).check()


@pytest.mark.parametrize("name", METHOD_CASES)
def test_everything_of_a_method_after_100_updates_in_float64(name):
    long_run(METHOD_CASES[name], MethodPair).check()


@pytest.mark.parametrize("name", DATA_CASES)
def test_cloning_weights_and_pixels_for_one_step_in_float32(name):
    first_step(DATA_CASES[name], DataPair).check()


@pytest.mark.parametrize("name", DATA_CASES)
def test_cloning_weights_and_pixels_after_100_updates_in_float64(name):
    long_run(DATA_CASES[name], DataPair).check()


@pytest.mark.parametrize("name", CHOICE_CASES)
def test_rollouts_masks_and_parts_for_one_step_in_float32(name):
    first_step(CHOICE_CASES[name], ChoicePair).check()


@pytest.mark.parametrize("name", CHOICE_CASES)
def test_rollouts_masks_and_parts_after_100_updates_in_float64(name):
    long_run(CHOICE_CASES[name], ChoicePair).check()


def test_the_references_share_no_code_with_fnrl():
    imported = set()
    for path in (Path(__file__).parent / "reference").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                imported.add(node.module.partition(".")[0])
    assert imported == {"copy", "math", "torch"}
