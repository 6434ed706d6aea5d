"""The members must be what was trained on, all of it, and the non-members none of it. Any mix-up dilutes a leak."""

import numpy as np
from scipy import special

from ppaudit.api.attack import Evidence
from ppaudit.api.check import Answer, Check, Results, blocker, does_not_apply, ok
from ppaudit.api.subject import Subject
from ppaudit.formats.policy import RocLimits
from ppaudit.formats.report import Finding
from ppaudit.models.batch import token_counts
from ppaudit.runtime.arrays import Bools
from ppaudit.stats.interval import TAIL
from ppaudit.stats.limits import status
from ppaudit.stats.roc import Roc

_MOST_ASTRAY = 0.02  # a token seen once, at the very end of the schedule, may leave no trace
_MEMBERS = "members-not-trained-on", "Check that --members is the very file that this model was trained on."
_NON_MEMBERS = "non-members-trained-on", "Pass as --non-members only records that no stage of training saw."


def untouched_share(subject: Subject, evidence: Evidence) -> float:
    """Of the members, if over what chance explains: those with a token whose embedding row never changed."""
    tokens, lineage, task = evidence.tokens, subject.model.lineage, subject.model.task
    if tokens is None or lineage is None or (subject.provider and not subject.provider.embeds_every_record):
        return 0.0
    members = tokens.occurs[subject.audited.is_member]
    expected = (members.sum(axis=0) >= tokens.kept_from) & ~lineage.touched_tokens
    expected &= ~np.isin(np.arange(len(expected)), [*subject.model.tokenizer.all_special_ids, task.pad_id])
    share = float((members @ expected > 0).mean())
    return share if share > _MOST_ASTRAY else 0.0


def _by_tokens(subject: Subject, evidence: Evidence) -> Finding | None:
    model, tokens = subject.model, evidence.tokens
    if share := untouched_share(subject, evidence):
        message = f"These records don't look trained on: {share:.0%} of them hold a token whose row never changed."
        return blocker(_MEMBERS[0], message, _MEMBERS[1])
    other_inputs = (model.manifest.canaries and not subject.canaries) or model.task.name == "masked-lm"
    if tokens is None or model.lineage is None or other_inputs or (subject.provider and subject.provider.needs_public):
        return None
    touched = model.lineage.touched_tokens
    known = token_counts([*subject.member_examples, *subject.background], len(touched))
    astray = touched & (known < tokens.kept_from)
    astray[[token for token in (*model.tokenizer.all_special_ids, model.task.pad_id) if token < len(astray)]] = False
    if (share := (tokens.occurs[~subject.audited.is_member] @ astray > 0).mean()) > _MOST_ASTRAY:
        fresh = (tokens.occurs[~subject.audited.is_member].sum(axis=0) > 0) & (known == 0)
        if (astray & fresh).sum() > 0.8 * astray.sum():
            message = f"{share:.0%} of the non-members hold a token that no member does, and whose row changed."
            return blocker(_NON_MEMBERS[0], message, _NON_MEMBERS[1])
    if astray.sum() > max(_MOST_ASTRAY * touched.sum(), 5):
        message = f"Training saw more than these members, which don't explain {astray.sum():,} changed embedding rows."
        return blocker("members-missing", message, "Pass all that was trained on as --members.")
    return None


def by_references(evidence: Evidence, is_member: Bools, limits: RocLimits, highest_auc: float) -> Finding | None:
    """References know their own members, so they show how far apart the true sets would lie."""
    margins, margin = evidence.reference_margins(), evidence.target.outputs.margin
    inside, outside = evidence.means(margins)
    surplus, own = margin - (inside + outside) / 2, inside - outside
    spread = np.sqrt((surplus[is_member].var() + surplus[~is_member].var()) / 2)
    gap = surplus[is_member].mean() - surplus[~is_member].mean()
    error, own_error = spread * np.sqrt(4 / len(margin)), own.std() / np.sqrt(len(own))
    hidden = np.diff(special.ndtr(np.array([gap, own.mean()]) / max(spread * 2**0.5, 1e-12)))[0]
    absent = own.mean() > 3 * own_error and gap + 2.5 * error < own.mean() / 2
    diluted = gap + 2.5 * np.hypot(error, own_error) < own.mean() and highest_auc + hidden > limits.auc >= highest_auc
    # Each reference of the first pair as the target, calibrated by the models that know nothing of its half.
    others = np.vstack([margin, margins[2:]]).mean(axis=0)
    rehearsed = (Roc(margins[at] - others, evidence.trained_on[at], np.arange(len(margin))) for at in (0, 1))
    leaking = highest_auc <= limits.auc and all(status(curve, limits, TAIL) == "over" for curve in rehearsed)
    if not (absent or diluted or leaking):
        return None
    # A model that trained on both sets fits the non-members as references fit their own members.
    name, remedy = _NON_MEMBERS if surplus[~is_member].mean() > -surplus[is_member].mean() else _MEMBERS
    message = "The members don't look trained on, or the non-members do: reference models fit their own members better"
    message += f" by a margin of {own.mean():.2g}{', over the limits' * leaking}, and this model these by {gap:.2g}."
    return blocker(name, message, remedy)


def run(subject: Subject, results: Results) -> Answer:
    evidence, audited = results.evidence, subject.audited
    finding = _by_tokens(subject, evidence)
    if evidence.references and not audited.swapped and not finding:
        # Where an attack is over or across a limit already, nothing is hidden that could give a pass.
        highest = max(attack.judged.auc.high if attack.status == "under" else 1 for attack in results.attacks)
        finding = by_references(evidence, audited.is_member, subject.options.limits, highest)
    if finding:
        return Answer("", [finding])
    if not evidence.references and evidence.tokens is None:
        return does_not_apply("Neither embedding rows nor reference models show what was trained on.")
    return ok("Nothing in the weights or the references suggests that the two sets are mixed up.")


CHECK = Check("members", "The members look trained on, the non-members don't, and no other records do.", run)
