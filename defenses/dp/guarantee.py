"""The life of a guarantee: how it is stated in a manifest, what it allows any attack, and when that is a proof."""

import math
from collections import Counter
from collections.abc import Sequence

from ppaudit.api.provider import Provider
from ppaudit.defenses.dp.accounting import epsilon_of
from ppaudit.formats.guarantee import CRYPTOGRAPHIC, DECLARED, PERSON, Guarantee
from ppaudit.formats.manifest import Manifest
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.policy import Limits
from ppaudit.formats.report import Bound, Proof
from ppaudit.records.record import Record
from ppaudit.records.table import column_key
from ppaudit.stats.tradeoff import NO_GUARANTEE, Tradeoff, tradeoff
from ppaudit.training.inputs import TrainingInputs

_RATES = [10 ** (step / 10 - 4) for step in range(41)]  # of false alarms, for the chart


def as_stated(made: Guarantee | None, provider: Provider, inputs: TrainingInputs) -> Guarantee | None:
    """What a training `made`, with what it takes as public and who it is for. A student keeps its teacher's."""
    public = ["the base model", "the settings"]
    if not inputs.factory.task.classes.unnamed:
        public.append("the class names")
    public += provider.further_public_parts
    if provider.needs_public:
        public.append("the proxy texts")
    if provider.trains_by_site:
        public.append("the list of sites")
    inherited = inputs.teacher.manifest.privacy if inputs.teacher and provider.needs_private_teacher else None
    if inherited:
        return inherited.replace(public=tuple(dict.fromkeys((*inherited.public, *public))))
    if made is None:
        return None
    return made.replace(public=tuple(public), group_column=inputs.person_column if provider.protects_people else None)


def recomputed_epsilon(claim: Guarantee) -> float | None:
    """From its own noise, sampling rates and steps. None where those give no guarantee."""
    epsilon = max((epsilon_of(account, claim.delta) for account in set(claim.accounts)), default=math.inf)
    return epsilon if math.isfinite(epsilon) else None


def proof_of(
    manifest: Manifest, provider: Provider | None, person_column: str | None, members: Sequence[Record]
) -> Proof | None:
    """What the manifest's guarantee allows, whether or not that is within the limits."""
    claim = manifest.privacy
    if claim is None:
        return None
    # A client that was never drawn has no steps. If none has any, the account doesn't explain the weights.
    curves = [tradeoff(account.history) for account in set(claim.accounts) if account.steps]
    person = None
    if person_column:
        is_for_these_people = claim.group_column and column_key(claim.group_column) == column_key(person_column)
        records_each = Counter(record.group for record in members).values()
        most = 1 if is_for_these_people else max(records_each, default=1)
        person = bound_of([curve.for_groups(most) for curve in curves])
    is_plugin = provider is not None and not type(provider).__module__.startswith("ppaudit.")
    return Proof(
        **dict(bound_of(curves)),
        unit=claim.unit,
        person=person,
        from_outside=is_plugin or claim.noise_source == DECLARED,
        rests_on=_assumptions(claim, person_column, is_plugin=is_plugin),
    )


def _assumptions(claim: Guarantee, person_column: str | None, *, is_plugin: bool) -> list[str]:
    stated = "" if claim.noise_source == DECLARED else ", and the manifest says truly how much"
    assumed = [
        f"The noise came from {claim.noise_source}{stated}.",
        f"These got no noise, and must be public: {', '.join(claim.public) or 'whatever is not a weight'}.",
        "The team's ledger lists every other model of these records that was shared. All count together.",
    ]
    if claim.unit != PERSON and not person_column:
        assumed.append("The records name no people. A person with several records is protected less.")
    if is_plugin:
        assumed.append("A plugin did the training, and the team trusts its accounting.")
    return assumed


def bound_of(curves: Sequence[Tradeoff]) -> Bound:
    """The worst of these curves, figure by figure."""
    curves = curves or [NO_GUARANTEE]
    mu = max(curve.mu for curve in curves)
    return Bound(
        auc=max(curve.auc for curve in curves),
        tpr=max(curve.at() for curve in curves),
        mu=mu if math.isfinite(mu) else None,
        roc=[(rate, max(curve.at(rate) for curve in curves)) for rate in _RATES],
    )


def why_no_proof(
    manifest: Manifest, provider: Provider | None, proof: Proof | None, options: ScanOptions
) -> str | None:
    """None where the verdict can rest on the proof."""
    claim = manifest.privacy
    if claim is None or proof is None:
        return "The model comes with no guarantee."
    if not (provider and provider.is_private):
        return "The guarantee wasn't made by ppaudit, so it is audited and proves nothing."
    if proof.from_outside and not options.trust_declared_dp:
        source = "is only declared" if claim.noise_source == DECLARED else "wasn't made by ppaudit"
        return f"The guarantee {source}, so it proves nothing unless the policy has trust_declared_dp."
    if claim.noise_source not in (CRYPTOGRAPHIC, DECLARED):
        return "The guarantee is from a release whose accounting had gaps, so it proves nothing. Train again."
    if manifest.hardened_from:
        return "Hardening read the records without noise, which is outside the guarantee."
    return None if proof.within(options.limits) else _over_a_limit(proof, options.limits)


def _over_a_limit(proof: Proof, limits: Limits) -> str:
    worst: Bound = proof
    whose = ""
    if proof.person and proof.within(limits, people=False):
        worst = proof.person
        whose = " for a person"
    return f"The guarantee allows AUC {worst.auc:.3f} and {worst.tpr:.1%} of members found{whose}, over a limit."
