"""What the attacks, any planted canaries and the noise itself show of a guarantee."""

from dataclasses import replace

import numpy as np

from ppaudit.api.check import Results
from ppaudit.api.provider import Training
from ppaudit.api.subject import Subject
from ppaudit.attacks.threats.canary_exposure import canary_scores, planted_canaries
from ppaudit.audit.lab import ScanLab
from ppaudit.defenses.dp.guarantee import recomputed_epsilon
from ppaudit.formats.guarantee import PERSON, RECORD
from ppaudit.formats.report import Noise, Privacy
from ppaudit.records.audit_set import MIN_RECORDS
from ppaudit.runtime.cache import Cache
from ppaudit.stats.epsilon import epsilon_from_canaries, epsilon_from_curves, mu_from_canaries

_USUAL_DELTA = 1e-5  # for canaries in a model that claims none


def privacy_of(lab: ScanLab, *, quick: bool = False) -> Privacy | None:
    """A `quick` look, from which only a fail is believed, doesn't measure the noise."""
    subject = lab.subject
    claim = subject.model.manifest.privacy
    if claim is None and subject.origin.canaries is None:
        return None
    delta = claim.delta if claim else _USUAL_DELTA
    lower_bounds: dict[str, float] = {}  # of ε, by what shows them
    mu = None
    planted = planted_canaries(subject)
    if planted is not None:
        scores = canary_scores(subject, lab)
        lower_bounds["canaries"] = epsilon_from_canaries(scores, planted, delta)
        mu = mu_from_canaries(scores, planted)
    if isinstance(lab.results, Results):
        lower_bounds |= _by_attacks(subject, lab.results, delta)
    source = max(lower_bounds, key=lambda name: lower_bounds[name], default="nothing")
    return Privacy(
        claimed_epsilon=claim and claim.epsilon,
        recomputed_epsilon=claim and recomputed_epsilon(claim),
        delta=delta,
        unit=claim.unit if claim else RECORD,
        lower_bound=lower_bounds.get(source, 0.0),
        lower_bound_from=source,
        mu_lower_bound=mu,
        noise=None if quick else _noise(subject, lab.cache),
    )


def _by_attacks(subject: Subject, results: Results, delta: float) -> dict[str, float]:
    """The guarantee is for one record, so a person with several would prove too much. So would sets that differ."""
    audited = subject.audited
    alone = np.bincount(audited.clusters)[audited.clusters] == 1
    comparable = results.adjustment.how is None and audited.has_outsiders
    if not comparable or np.bincount(audited.is_member[alone], minlength=2).min() < MIN_RECORDS:
        return {}
    curves = [curve.subset(alone) for curve in results.raw.values()]
    return dict(zip(results.raw, epsilon_from_curves(curves, delta), strict=True))


def _noise(subject: Subject, cache: Cache) -> Noise | None:
    """Where the provider is quick to train again, and all that its training had is at hand."""
    model = subject.model
    provider = subject.provider
    claim = model.manifest.privacy
    if not (provider and provider.trains_quickly and claim and claim.accounts):
        return None
    lacks_proxy = provider.needs_public and not subject.data.public
    lacks_canaries = model.manifest.canaries and not subject.origin.canaries
    lacks_people = claim.unit == PERSON and not subject.people
    if model.factory is None or model.why_no_base or lacks_proxy or lacks_canaries or lacks_people:
        return None

    records = [record if claim.unit == PERSON else replace(record, group=None) for record in subject.members]
    records += subject.origin.planted
    length = model.manifest.max_length or model.window
    training = Training(
        factory=model.factory,
        examples=model.task.encode(records, model.tokenizer, length),
        seed=0,
        device=subject.device,
        public=model.task.encode(subject.data.public if provider.needs_public else [], model.tokenizer, length),
        cache=cache,
        records=records,
    )
    return provider.measured_noise(training, model.network, claim.accounts[0])
