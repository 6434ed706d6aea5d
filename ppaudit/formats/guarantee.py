"""A claim of differential privacy, with all that is needed to compute it again."""

from pydantic import Field

from ppaudit.formats.settings import Settings

RECORD = "one record"
PERSON = "one person"
CLIENT = "all records of one client"
CRYPTOGRAPHIC = "the operating system's cryptographic generator"
DECLARED = "the team's own training, as they declare it"


class Account(Settings):
    """One party's Gaussian noise: on the clipped sum of each step, and once on the number of its records or people."""

    noise_multiplier: float = Field(ge=0)
    sampling_rate: float = Field(gt=0, le=1)
    steps: int = Field(ge=0, le=10**7)
    count: int | None = Field(None, ge=1)  # with its noise; release 0.1 published the exact one
    count_noise: float | None = Field(None, gt=0)

    @property
    def history(self) -> list[tuple[float, float, int]]:
        """Noise, sampling rate and steps of each mechanism."""
        counting = [(self.count_noise, 1.0, 1)] if self.count_noise else []
        return counting + ([(self.noise_multiplier, self.sampling_rate, self.steps)] if self.steps else [])


class Guarantee(Settings):
    epsilon: float = Field(ge=0)
    delta: float = Field(gt=0, lt=1)
    unit: str = RECORD
    group_column: str | None = None  # that named the person
    accountant: str = "PRV"
    noise_source: str = "torch's Mersenne Twister, seeded by the operating system"  # as release 0.1 had it
    public: tuple[str, ...] = ()  # what is released or used without noise
    accounts: tuple[Account, ...]  # a record is held by one party, so the worst account is the guarantee
