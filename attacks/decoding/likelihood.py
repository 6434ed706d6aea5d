"""Step 5: from coefficients to the log-likelihood ratio of membership.

A non-member's coefficient is normal noise. A member's is that noise plus an exponential signal: how much of its
gradient went in depends on the learning rate at its steps. The signal's mean grows with the gradient's whitened norm.
So a record that would stand out and doesn't ranks below one that couldn't have been told anyway.

With z the coefficient in deviations of the noise, and λ one over the signal's mean in the same unit, the log ratio is

    log(λ √2π) + (z - λ)² / 2 + log Φ(z - λ).
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from ppaudit.runtime.arrays import Floats

_NORM_POWER = 1.5  # by which the mean signal grows with the norm
_NORM_RANGE = (0.02, 4)  # in multiples of the mean norm
_FITTED_RECORDS = 3000


class _Mixture(NamedTuple):
    noise_mean: float  # in interquartile ranges of the coefficients, from their median
    noise_deviation: float  # in the same ranges
    mean_signal: float  # of a usual member, in deviations of the noise


def log_likelihood_ratio(coefficients: Floats, norms: Floats, least_signal: float = 0.5) -> Floats:
    """log p(coefficient | member) - log p(coefficient | non-member), for each record.

    Both densities are fitted to all coefficients as an even mixture, without knowing which record is which.
    `least_signal` bounds the mean signal from below, so that the ratio still orders records where little leaks.
    """
    if not coefficients.std():
        return np.zeros_like(coefficients)
    upper, lower = np.quantile(coefficients, [0.75, 0.25])
    scaled = (coefficients - np.median(coefficients)) / max(upper - lower, coefficients.std() / 10)
    relative_signal = (norms / norms.mean()).clip(*_NORM_RANGE) ** _NORM_POWER
    relative_signal = relative_signal / relative_signal.mean()
    sample = slice(None, None, len(scaled) // _FITTED_RECORDS + 1)

    def negative_log_likelihood(parameters: Floats) -> float:
        mixture = _Mixture(*parameters)
        z = (scaled[sample] - mixture.noise_mean) / mixture.noise_deviation
        ratio = _log_ratio(scaled[sample], relative_signal[sample], mixture)
        # The mixture's density is the noise's times (1 + likelihood ratio) / 2.
        return float(np.log(mixture.noise_deviation) + np.mean(z**2 / 2 - np.logaddexp(0, ratio)))

    start = _Mixture(noise_mean=-0.3, noise_deviation=0.6, mean_signal=1.0)
    bounds = [(-3, 3), (0.01, 20), (least_signal, 50)]
    fitted = optimize.minimize(negative_log_likelihood, start, bounds=bounds, tol=1e-5)
    return _log_ratio(scaled, relative_signal, _Mixture(*fitted.x))


def _log_ratio(values: Floats, relative_signal: Floats, mixture: _Mixture) -> Floats:
    """The density of a normal plus an exponential, over that of the normal alone."""
    z = (values - mixture.noise_mean) / mixture.noise_deviation
    rate = 1 / (mixture.mean_signal * relative_signal)
    return np.asarray(np.log(rate * np.sqrt(2 * np.pi)) + (z - rate) ** 2 / 2 + special.log_ndtr(z - rate))
