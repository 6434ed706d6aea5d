"""Every setting of the decoder."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DecodingSettings:
    """A damping is added to a covariance's diagonal, as a multiple of its mean variance."""

    # Which modules are read.

    matrices: int = 4
    """How many matrices of the layers are read, spread over the depth."""

    weights_per_matrix: int = 500_000
    """Where matrices are smaller than this, further ones are read until they have as many weights in all."""

    outlier_distance: float = 3.0
    """Adam moves all matrices about as far. One that went this many times as far as those chosen is read too."""

    # Where gradients are taken: shares of the way from the base (0) to the trained weights (1).
    # A new head has no known start, so it stays as trained at every point, unless nothing else moved.

    points: tuple[float, ...] = (0.15, 1.0)
    """For a model with a new head, which turns the gradients as it learns."""

    points_for_few_weights: tuple[float, ...] = (0.05, 0.4, 0.8)
    """The same where under `few_weights` are read. They had to go far, so the gradients turned more."""

    few_weights: int = 1_000_000

    points_without_new_head: tuple[float, ...] = (0.5,)
    """The gradients then keep their direction, and one point describes the whole way."""

    points_for_private_head: tuple[float, ...] = (0.4,)
    """`train private-head` fits its head from a few sums, and not by a long descent."""

    # K-FAC.

    covariance_tokens: int = 60_000
    """The covariances are estimated from an even sample of at most this many tokens."""

    activation_damping: float = 0.01

    backprop_damping: float = 1.0
    """It is large, since training's dropout drowns the fine directions of the backprops."""

    table_backprop_damping: float = 0.1
    """In place of `backprop_damping`, for the table of token embeddings."""

    change_damping: float = 0.1
    """For the second whitening of a wide matrix or a LoRA, by the covariance of its own change."""

    token_weight_power: float = 0.75
    """An activation counts by this power of its backprop's norm, since a token with no gradient moved nothing."""

    sketch_width: int = 192
    """Random projections to this width give a whitened vector's norm to within a few percent."""

    # A language model's LoRA, in `lora.py`.

    lora_weights: int = 400_000
    """Layers are read until their `up` matrices have this many weights. A record takes two bytes for each."""

    lora_depth: float = 1 / 6
    """Where the last layers, to this share of the depth, have more weights than that, a sample is read."""

    lora_outputs: int = 2048
    """The most in one part."""

    lora_point: float = 0.5

    lora_activation_damping: float = 0.001

    lora_backprop_damping: float = 0.1

    # The regression.

    ridge: float = 0.1
    """The penalty on the coefficients, with every gradient scaled to norm 1."""

    solver_steps: int = 8
    """Of conjugate gradients. Each reads all stored factors twice."""

    row_space_damping: float = 0.1
    """For both covariances in `row_space.py`."""


FULL = DecodingSettings()
# For a first look, from which only a fail is believed.
QUICK = DecodingSettings(
    matrices=2,
    points=(0.4,),
    points_for_few_weights=(0.5,),
    lora_weights=200_000,
    covariance_tokens=20_000,
    solver_steps=4,
)
