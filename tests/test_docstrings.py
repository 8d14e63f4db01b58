"""Every public function says what its arguments are, and has an example that runs."""

import doctest
import inspect
import re

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import fnrl
import fnrl.testing

PUBLIC = {name: getattr(fnrl, name) for name in fnrl.__all__}
PUBLIC |= {f"testing.{name}": getattr(fnrl.testing, name) for name in fnrl.testing.__all__}
PUBLIC |= {"Policy.act": fnrl.Policy.act}
FUNCTIONS = {name: public for name, public in PUBLIC.items() if inspect.isfunction(public)}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_describes_each_argument_and_has_an_example(name):
    text = inspect.getdoc(FUNCTIONS[name])
    described = re.findall(r"(?m)^    (\w+): ", text.partition("\nArgs:\n")[2].partition("\n\n")[0])
    assert set(described) == inspect.signature(FUNCTIONS[name]).parameters.keys() - {"self"}
    assert "\nExamples:\n    >>> " in text


def test_the_examples_run():
    """They may use the names that the API page says they do, and the run that `train`'s example makes."""
    names = {"fnrl": fnrl, "gymnasium": gymnasium, "jax": jax, "jnp": jnp, "np": np, "torch": torch}
    runner = doctest.DocTestRunner()
    for name, public in {"train": fnrl.train, **PUBLIC, "Policy.act_batch": fnrl.Policy.act_batch}.items():
        text = public.__doc__ or ""
        runner.run(doctest.DocTestParser().get_doctest(text, names | {"__name__": __name__}, name, None, 0))
    assert runner.tries > len(FUNCTIONS)
    assert not runner.failures
