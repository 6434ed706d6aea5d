"""A guarantee bounds every attack, future ones too. Where its curve is within the limits, no attack needs to."""

import math
from collections import Counter
from collections.abc import Iterator

from ppaudit.api.check import Answer, Check, Measured, blocker, does_not_apply, failure, ok_unless
from ppaudit.api.subject import Subject
from ppaudit.defenses.dp.head import PrivateHead
from ppaudit.formats.guarantee import CRYPTOGRAPHIC, DECLARED, PERSON
from ppaudit.formats.report import Bound, Finding, Proof
from ppaudit.models.batch import token_counts
from ppaudit.models.pooling import last_layer
from ppaudit.records.table import column_key
from ppaudit.stats.tradeoff import NO_GUARANTEE, Tradeoff, tradeoff

_RATES = [10 ** (step / 10 - 4) for step in range(41)]  # of false alarms, for the chart
_AGAIN = "Train it again with `ppaudit protect`, and ship that folder as it is."


def proof_of(subject: Subject) -> Proof | None:
    """What the manifest's guarantee allows, whether or not that is within the limits."""
    if (claim := subject.model.manifest.privacy) is None:
        return None
    # A client that was never drawn has no steps. If none has any, the account doesn't explain the weights.
    curves = [tradeoff(account.history) for account in set(claim.accounts) if account.steps]
    column = subject.options.person_column
    same_people = claim.group_column and column_key(claim.group_column) == column_key(column or "")
    held = Counter(record.group for record in subject.members)
    most = 1 if same_people else max(held.values(), default=1)
    assumed = [
        f"The noise came from {claim.noise_source}"
        + ("." if claim.noise_source == DECLARED else ", and the manifest says truly how much."),
        f"These got no noise, and must be public: {', '.join(claim.public) or 'whatever is not a weight'}.",
        "The team's ledger lists every other model of these records that was shared. The limits hold for all together.",
    ]
    if claim.unit != PERSON and not column:
        assumed.append("The records name no people. A person with several records is protected less.")
    person = bound_of([curve.for_groups(most) for curve in curves]) if column else None
    return Proof(**dict(bound_of(curves)), unit=claim.unit, person=person, rests_on=assumed)


def bound_of(curves: list[Tradeoff]) -> Bound:
    curves = curves or [NO_GUARANTEE]
    roc, mu = [(rate, max(curve.at(rate) for curve in curves)) for rate in _RATES], max(curve.mu for curve in curves)
    auc, tpr = max(curve.auc for curve in curves), max(curve.at() for curve in curves)
    return Bound(auc=auc, tpr=tpr, mu=mu if math.isfinite(mu) else None, roc=roc)


def why_no_proof(subject: Subject) -> str | None:
    manifest, provider, proof = subject.model.manifest, subject.provider, subject.proof
    if manifest.privacy is None or proof is None:
        return "The model comes with no guarantee."
    if not (provider and provider.is_private and type(provider).__module__.startswith("ppaudit.")):
        return "The guarantee wasn't made by ppaudit, so it is audited and proves nothing."
    if manifest.privacy.noise_source == DECLARED and not subject.options.trust_declared_dp:
        return "The guarantee is only declared, so it proves nothing unless the policy has trust_declared_dp."
    if manifest.privacy.noise_source not in (CRYPTOGRAPHIC, DECLARED):
        return "The guarantee is from a release whose accounting had gaps, so it proves nothing. Train again."
    if manifest.hardened_from:
        return "Hardening read the records without noise, which is outside the guarantee."
    if not proof.within(subject.options.limits):
        worst, of = (
            (proof.person, " for a person") if proof.within(subject.options.limits, people=False) else (proof, "")
        )
        assert worst is not None
        return f"The guarantee allows AUC {worst.auc:.3f} and {worst.tpr:.1%} of members found{of}, over a limit."
    return None


def _belied(subject: Subject) -> str | None:
    """How the weights differ from any that the manifest's training could give."""
    model, provider, lineage = subject.model, subject.provider, subject.model.lineage
    if lineage is None or provider is None:
        return None
    touched = lineage.touched_tokens
    if isinstance(provider, PrivateHead):
        moved = len(list(model.network.parameters())) - len(lineage.frozen)
        return "The encoder isn't the base's" if moved > len(list(last_layer(model.network).parameters())) else None
    if provider.needs_private_teacher:
        taught = token_counts(subject.public_examples, len(touched)) > 0
        taught[[token for token in model.tokenizer.all_special_ids if token < len(taught)]] = True
        return "Rows of tokens that the proxy lacks changed" if subject.public and (touched & ~taught).any() else None
    if provider.freeze_embeddings or provider.model_dump().get("adapter_rank"):
        return "Embeddings that were to be frozen changed" if touched.any() else None
    return "Some embedding rows got no noise" if touched.mean() < 0.98 and not provider.frozen else None


def _objections(subject: Subject, results: Measured) -> Iterator[Finding]:
    if how := _belied(subject):
        yield blocker("manifest-belied", f"{how}, so the manifest doesn't describe these weights.", _AGAIN)
    if (noise := results.privacy and results.privacy.noise) and noise.status == "less":
        message = f"The head lies only {noise.ratio:.2f} times as far from its noise-free self as that noise puts it."
        yield failure("too-little-noise", message, _AGAIN)
    elif noise and noise.status == "more":
        message = "The head is unlike any that these members give with the manifest's settings."
        yield blocker("manifest-belied", message, "Pass the very --members, --proxy and columns of its training.")


def run(subject: Subject, results: Measured) -> Answer:
    if (reason := why_no_proof(subject)) or (proof := subject.proof) is None:
        return does_not_apply(reason or "")
    bound = f"No attack can exceed AUC {proof.auc:.3f}, or find over {proof.tpr:.1%} of members at 1% false alarms."
    return ok_unless(list(_objections(subject, results)), bound)


CHECK = Check("proof", "A guarantee is within the limits, and nothing in the weights belies its manifest.", run)
