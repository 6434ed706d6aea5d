import pytest
from checks.helpers import opened, simulated

from ppaudit.audit.sample import with_sample


@pytest.fixture(scope="session")
def subject(world):
    return with_sample(opened(world.model("shallow-safe"), **world.data(base=world.base("shallow"))), 1000)


@pytest.fixture(scope="session")
def results(subject):
    return simulated(subject)
