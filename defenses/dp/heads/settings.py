"""The constants of a classifier's head, for each of the two spaces in which it can be fitted.

They maximise the mean of accuracy and macro-F1 over data sets and encoders that docs/benchmarks.md names and doesn't
report on. They were found together, by gradient, so change one only with all of those measured again.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Settings:
    sizes_share: float  # of μ², for the classes' sizes
    sums_share: float  # for their sums; the gradients get what the other sums leave
    names_length: float  # of a class's mean, as far as its description predicts that
    sharpness: float  # from cosines to logits
    sharpness_power: float  # of the evidence
    length_power: float  # of a class's relative length, by which its logits grow
    rate: float  # of all steps together
    rate_power: float  # of the evidence
    gradients_noise: float  # as a multiple of its true variance, for how far a step is believed
    least_error: float  # a record with much less counts in proportion, and any other in full
    constant: float  # the part of a record's length that goes to the bias
    bias_rate: float
    bias_noise: float  # as `gradients_noise`
    first_size_power: float  # of its size, by which a class is likelier before the steps
    rare_power: float  # of its size, by which it is made less likely after them, for the rare classes' sake
    label_cosine: float  # from which one of several labels is given before the steps


BY_NAMES = Settings(
    sizes_share=0.011,
    sums_share=0.21,
    names_length=0.4,
    sharpness=23.0,
    sharpness_power=0.21,
    length_power=0.51,
    rate=1.5,
    rate_power=0.07,
    gradients_noise=1.17,
    least_error=0.05,
    constant=0.072,
    bias_rate=0.61,
    bias_noise=9.3,
    first_size_power=1.7,  # 2 does as well on that data, and worse for rare classes that are described well
    rare_power=0.71,
    label_cosine=0.16,
)

BY_TEXTS = Settings(
    sizes_share=0.057,
    sums_share=0.16,
    names_length=0.59,
    sharpness=14.3,
    sharpness_power=0.36,
    length_power=-0.05,
    rate=2.06,
    rate_power=0.02,
    gradients_noise=1.64,
    least_error=0.1,
    constant=0.092,
    bias_rate=1.08,
    bias_noise=9.5,
    first_size_power=1.34,
    rare_power=0.97,
    label_cosine=0.22,
)
