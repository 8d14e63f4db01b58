"""Every case compiles programs of its own, so `make test` has time for only some of them."""

import pytest


def slow_unless(quick, cases):
    assert set(quick) <= set(cases)
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]
