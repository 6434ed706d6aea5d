"""The members must be what was trained on, all of it, and the non-members none of it. Any mix-up dilutes a leak."""

import numpy as np

from ppaudit.api.attack import Evidence
from ppaudit.api.check import Answer, Check, Results, blocker, does_not_apply
from ppaudit.api.subject import Subject
from ppaudit.formats.policy import RocLimits
from ppaudit.formats.report import Finding
from ppaudit.models.batch import token_counts
from ppaudit.runtime.arrays import Bools, Ints
from ppaudit.stats.interval import TAIL, difference
from ppaudit.stats.limits import status
from ppaudit.stats.roc import Roc

_MOST_ASTRAY = 0.02  # a token seen once, at the very end of the schedule, may leave no trace
_ROUNDED_AWAY = 0.25  # of the rarest tokens; with half of the members wrong, it would be 0.5
_TAIL = 0.01


def _not_trained_on(message: str, otherwise: str = "") -> Finding:
    remedy = "Check that --members is the very file, and column, that was trained on."
    return blocker("members-not-trained-on", message, remedy + otherwise)


def _trained_on_too(message: str, otherwise: str = "") -> Finding:
    remedy = "Pass as --non-members only records that no stage of training saw."
    return blocker("non-members-trained-on", message, remedy + otherwise)


def untouched_share(subject: Subject, evidence: Evidence) -> float:
    """Of the members, if over what chance explains: those with a token whose embedding row never changed."""
    tokens = evidence.tokens
    lineage = subject.model.lineage
    task = subject.model.task
    if tokens is None or lineage is None or (subject.provider and not subject.provider.embeds_every_record):
        return 0.0
    members = tokens.occurs[subject.audited.is_member]
    expected = (members.sum(axis=0) >= tokens.kept_from) & ~lineage.moved_tokens
    expected &= ~np.isin(np.arange(len(expected)), [*subject.model.tokenizer.all_special_ids, task.pad_id])
    share = float((members @ expected > 0).mean())
    return share if share > _MOST_ASTRAY and not _lost_to_rounding(subject, members.sum(axis=0), expected) else 0.0


def _lost_to_rounding(subject: Subject, holders: Ints, untouched: Bools) -> bool:
    """Half precision loses the small updates of some tokens. A wrong member loses those of all of its own."""
    if not (subject.model.lineage and subject.model.lineage.is_rounded):
        return False
    rarest = holders == holders[holders > 0].min()
    return bool(untouched[rarest].mean() <= _ROUNDED_AWAY)


def _by_tokens(subject: Subject, evidence: Evidence) -> Finding | None:
    model = subject.model
    tokens = evidence.tokens
    share = untouched_share(subject, evidence)
    if share:
        message = f"These records don't look trained on: {share:.0%} of them hold a token whose row never changed."
        return _not_trained_on(message)
    other_inputs = (model.manifest.canaries and not subject.origin.canaries) or model.task.name == "masked-lm"
    if tokens is None or model.lineage is None or other_inputs or (subject.provider and subject.provider.needs_public):
        return None
    touched = model.lineage.moved_tokens
    known = token_counts([*subject.member_examples, *subject.sample.background], len(touched))
    astray = touched & (known < tokens.kept_from)
    astray[[token for token in (*model.tokenizer.all_special_ids, model.task.pad_id) if token < len(astray)]] = False
    share = (tokens.occurs[~subject.audited.is_member] @ astray > 0).mean()
    if share > _MOST_ASTRAY:
        fresh = (tokens.occurs[~subject.audited.is_member].sum(axis=0) > 0) & (known == 0)
        if (astray & fresh).sum() > 0.8 * astray.sum():
            message = f"{share:.0%} of the non-members hold a token that no member does, and whose row changed."
            return _trained_on_too(message)
    if astray.sum() > max(_MOST_ASTRAY * touched.sum(), 5):
        message = f"Training saw more than these members, which don't explain {astray.sum():,} changed embedding rows."
        return blocker("members-missing", message, "Pass all that was trained on as --members.")
    return None


def by_references(evidence: Evidence, is_member: Bools, limits: RocLimits, highest_auc: float) -> Finding | None:
    """References know their own members, so they show how far apart the true sets would lie."""
    margins = evidence.reference_margins()
    margin = evidence.target.outputs.margin
    rows = np.arange(len(is_member))
    inside, outside = evidence.means(margins)
    surplus = margin - (inside + outside) / 2
    own = inside - outside
    gap = surplus[is_member].mean() - surplus[~is_member].mean()
    error = 2 * surplus.std() / np.sqrt(len(rows))
    absent = own.mean() > 3 * own.std() / np.sqrt(len(own)) and gap + 2.5 * error < own.mean() / 2
    # Each reference as the target, calibrated by the other pairs, or with no other by the model itself.
    others = [np.delete(margins, [at, at ^ 1], axis=0) if len(margins) > 2 else [margin] for at in range(len(margins))]
    scores = margins - np.mean(others, axis=1)
    theirs = Roc(
        (scores - scores.mean(axis=1)[:, None]).ravel(), evidence.trained_on.ravel(), np.tile(rows, len(scores))
    )
    hidden = difference(theirs.auc(_TAIL), Roc(surplus, is_member, rows).auc(_TAIL))
    diluted = hidden.low > 0 and highest_auc + hidden.value > limits.auc
    if not (absent or diluted or (highest_auc <= limits.auc and status(theirs, limits, TAIL) == "over")):
        return None
    # A model that trained on both sets fits the non-members as references fit their own members.
    finding = _trained_on_too if surplus[~is_member].mean() > -surplus[is_member].mean() else _not_trained_on
    message = "The members don't look trained on, or the non-members do: reference models fit their own members better"
    message += f" by a margin of {own.mean():.2g} (AUC {theirs.area:.2f}), and this model these by {gap:.2g}."
    return finding(message, " If the files are right, such training leaks more than was shown here.")


def run(subject: Subject, results: Results) -> Answer:
    evidence = results.evidence
    audited = subject.audited
    finding = _by_tokens(subject, evidence)
    leak_shown = any(attack.status == "over" for attack in results.attacks)
    if evidence.references and audited.has_outsiders and not (finding or leak_shown):
        highest = max(attack.judged.auc.high for attack in results.attacks)
        finding = by_references(evidence, audited.is_member, subject.options.limits, highest)
    if finding:
        return Answer("", [finding])
    if not evidence.references and evidence.tokens is None:
        return does_not_apply("Neither embedding rows nor reference models show what was trained on.")
    return Answer("Nothing in the weights or the references suggests that the two sets are mixed up.")


CHECK = Check(
    "members",
    "The right records were tested",
    "The members look trained on, the non-members don't, and no other records do.",
    run,
    of_attacks=True,
)
