"""A small version of benchmarks/calibration.py."""

import sys

import pytest


@pytest.fixture(scope="module")
def calibration(repository):
    sys.path.append(str(repository / "benchmarks"))
    import calibration

    return calibration


@pytest.fixture(scope="module")
def unseen(world, calibration):
    return calibration.Unseen.read(
        world.model("shallow"),
        world.non_members,
        world.population,
        world.base("shallow"),
        world.tagger,
        epochs=2,
        learning_rate=5e-3,
        references=2,
    )


@pytest.mark.parametrize("scenario", ["random", "repeats", "people", "unequal", "shifted", "swapped"])
def test_records_that_the_model_never_saw_dont_fail_it(unseen, scenario):
    assert sum(unseen.fails(scenario, seed, size=200) for seed in range(6)) == 0
