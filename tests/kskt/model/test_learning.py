import pytest

from benchmarks.probes import experiment


@pytest.mark.extended
def test_it_learns_a_task_that_needs_the_role_and_the_user():
    found = experiment(seed=0)
    assert found["task"] > 0.95  # One fact alone gives 25%.
    assert found["role from self"] > 0.5
    assert found["intent from other"] > 0.5
