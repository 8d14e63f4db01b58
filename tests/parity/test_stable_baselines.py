import pytest

from tests.parity.stable_baselines import against_stable_baselines


@pytest.mark.parametrize("algorithm", ["ddpg", "td3", "sac"])
def test_each_of_50_updates_equals_stable_baselines_own(algorithm):
    against_stable_baselines(algorithm).check()


def test_a_convention_that_differs_is_found_at_its_first_step():
    found = against_stable_baselines("td3", updates=3, policy_delay=3).first_difference
    assert (found.step, found.name) == (2, "target_critic.hidden_0.bias")
