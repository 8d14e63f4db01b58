import jax
import numpy as np
import pytest
import torch
from sb3_contrib.common.torch_layers import BatchRenorm1d

from fnrl import testing
from fnrl.networks.norms import BatchNorm, Counted
from tests.parity.pair import precision
from tests.parity.sb3_contrib_methods import against_sb3_contrib, biased_variance
from tests.parity.sb3_contrib_rollouts import against_sb3_contribs_ppo


@pytest.mark.parametrize("algorithm", ["tqc", "crossq"])
def test_each_of_50_updates_equals_sb3_contribs_own(algorithm):
    against_sb3_contrib(algorithm).check()


@pytest.mark.parametrize("kind", ["masked", "recurrent"])
def test_ppo_equals_sb3_contribs_over_three_rollouts(kind):
    against_sb3_contribs_ppo(kind).check()


@pytest.mark.slow
def test_shorter_sequences_are_a_real_difference():
    assert against_sb3_contribs_ppo("recurrent", rollouts=1, sequence_length=4).first_difference


def test_its_unbiased_variance_is_a_real_difference():
    assert against_sb3_contrib("crossq", updates=1, variance=None).first_difference


def test_renormalisation_after_the_warm_up_is_sb3_contribs():
    """The two add epsilon at different places, so here it is 0."""
    rows = np.random.default_rng(0).normal([0, 2, 9], [1, 5, 0.1], (20, 3))
    layer = BatchNorm(0.99, 0.0, renorm_after=0)
    with precision("float64"), biased_variance():
        variables = layer.init(jax.random.key(0), rows, None)

        def ours(x):
            return layer.apply(variables, x, Counted.of(np.ones(20)), mutable=["running"])[0]

        x = torch.tensor(rows, requires_grad=True)
        theirs = BatchRenorm1d(3, eps=0.0, warmup_steps=-1)(x)
        theirs.sin().sum().backward()
        gradient = jax.grad(lambda x: jax.numpy.sin(ours(x)).sum())(rows)
        testing.compare((ours(rows), gradient), (theirs, x.grad), 1e-9).check()
