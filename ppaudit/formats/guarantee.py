"""A claim of differential privacy, with all that is needed to compute it again."""

from pydantic import Field

from ppaudit.formats.settings import Settings


class Account(Settings):
    """One party's steps of DP-SGD."""

    noise_multiplier: float = Field(ge=0)
    sampling_rate: float = Field(gt=0, le=1)
    steps: int = Field(ge=0, le=10**7)


class Guarantee(Settings):
    epsilon: float = Field(ge=0)
    delta: float = Field(gt=0, lt=1)
    unit: str = "one record"
    accountant: str = "PRV"
    noise_source: str = "torch's Mersenne Twister, seeded by the operating system"
    accounts: tuple[Account, ...]  # a record is held by one party, so the worst account is the guarantee
