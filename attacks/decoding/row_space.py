"""A statistic that ignores the direction of the backprops, so it also reads layers that were grafted elsewhere.

Every row of a matrix's change is a weighted sum of the activations that training saw. A wide matrix has fewer rows than
inputs, so its rows span only part of the space of activations, and a member's lie in that part more than others' do.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ppaudit.attacks.decoding.gradients import Gradients
from ppaudit.attacks.decoding.kfac import TINY, Moments, whitener
from ppaudit.attacks.decoding.settings import DecodingSettings
from ppaudit.models.fast.kernels import product


def share_in_row_space(gradients: Gradients, moments: Moments, settings: DecodingSettings) -> Tensor:
    """How much of each record's whitened activation lies in the rows' span, in standard deviations over records."""
    change = gradients.block.change
    right = whitener(moments.activation_covariance, settings.row_space_damping)

    # The backprops only weigh the tokens. Their directions, which depend on the head, play no part.
    activations = change.new_zeros(gradients.count, change.shape[1])
    for chunk in gradients.chunks():
        norms = torch.linalg.vector_norm(chunk.backprops, dim=1, keepdim=True, dtype=torch.float32)
        activations.index_add_(0, chunk.owners, chunk.activations * norms**settings.token_weight_power)
    white_activations = normalize(product(normalize(activations), right))

    # Adam divided each column by about the size of its activations.
    white_change = product(change * moments.activation_covariance.diag().sqrt(), right)
    # Nearly orthonormal. The damping fades out the directions in which the matrix hardly moved.
    row_basis = product(white_change.T, whitener(product(white_change, white_change.T), settings.row_space_damping))

    shares = product(white_activations, row_basis).square().sum(dim=1)
    return (shares - shares.mean()) / shares.std().clamp(min=TINY)
