"""The constants of a classifier's head, for each of the two spaces in which it can be fitted.

They maximise the mean of accuracy and macro-F1 over data sets and encoders that docs/benchmarks.md names and doesn't
report on. They were found together, by gradient, so change one only with all of those measured again.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Settings:
    sizes_share: float  # of μ², for the classes' sizes; the gradients get what the other sums leave
    names_length: float  # of a class's mean, as far as its description predicts that
    sharpness: float  # from cosines to logits
    sharpness_power: float  # of the evidence
    first_size_power: float  # of its size, by which a class is likelier before the steps
    label_cosine: float  # from which one of several labels is given before the steps

    anchor_length: float  # as a multiple of a class's centre
    labels_anchor_length: float  # the same where a text has several labels
    anchor_power: float  # of the evidence
    anchoring: float  # how much of a step's effect at the anchor the bias takes back
    least_error: float  # a record with much less counts in proportion, and any other in full
    gradients_noise: float  # as a multiple of its true variance, for how far a step is believed
    longest_move: float  # in one step
    following: float  # from a move to a class's mean
    rate: float  # from a move to its weights
    labels_rate: float
    slowing: float  # the last step's rate over the first's

    constant: float  # the input that stands for the bias
    bias_rate: float
    bias_noise: float  # as `gradients_noise`
    rare_power: float  # of its size, by which a class is made less likely after the steps, for the rare ones' sake


BY_NAMES = Settings(
    sizes_share=0.01,
    names_length=0.64,
    sharpness=9.3,
    sharpness_power=0.0,
    first_size_power=1.18,
    label_cosine=0.47,
    anchor_length=0.58,
    labels_anchor_length=0.49,
    anchor_power=-0.55,
    anchoring=1.38,
    least_error=0.05,
    gradients_noise=1.25,
    longest_move=0.12,
    following=1.34,
    rate=112.0,
    labels_rate=188.0,
    slowing=0.75,
    constant=0.036,
    bias_rate=0.63,
    bias_noise=8.9,
    rare_power=0.59,
)

BY_TEXTS = Settings(
    sizes_share=0.03,
    names_length=0.47,
    sharpness=9.0,
    sharpness_power=0.15,
    first_size_power=0.47,
    label_cosine=0.33,
    anchor_length=1.21,
    labels_anchor_length=0.4,
    anchor_power=-0.23,
    anchoring=1.0,
    least_error=0.07,
    gradients_noise=1.87,
    longest_move=0.078,
    following=3.0,
    rate=109.0,
    labels_rate=196.0,
    slowing=0.6,
    constant=0.21,
    bias_rate=1.34,
    bias_noise=5.5,
    rare_power=0.97,
)
