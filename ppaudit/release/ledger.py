"""Holding a new model to what the ledger has left for its people, and entering it there."""

import datetime
import math
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ppaudit.defenses.dp.composition import Exposure, gaussian, history_of
from ppaudit.defenses.protect.candidates import Candidate
from ppaudit.defenses.protect.plan import Plan
from ppaudit.formats.ledger import (
    Handover,
    Ledger,
    keyed_digest,
    ledger_path,
    locked,
    read_key,
    read_ledger,
    write_ledger,
)
from ppaudit.formats.report import Releases
from ppaudit.models.folder import locate
from ppaudit.records.overlap import text_key
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import path_error
from ppaudit.runtime.progress import log
from ppaudit.stats.tradeoff import proving_mu

_MOST_SHARES = 50  # a smaller share of the budget gives no useful model


def weights_at(folder: Path) -> str | None:
    with suppress(InputError):
        return locate(folder).weights_digest()
    return None


def check_before_training(plan: Plan, resumed: str | None) -> None:
    """`resumed` is the digest of the weights that an earlier run into this folder left."""
    path = ledger_path(plan.options.ledger)
    with locked(path) as ledger:
        replaced = _named_by(plan.options.replaces, ledger) if plan.options.replaces else None
        if replaced:
            kept = (each.replace(replaced=True) if each is replaced else each for each in ledger.handovers)
            write_ledger(path, ledger.replace(handovers=tuple(kept)))
    problems = objections(plan, resumed)
    if problems:
        raise InputError(*problems)


def objections(plan: Plan, resumed: str | None = None) -> list[str]:
    """Why the limits leave no room for this release."""
    exposure = Exposure.of(plan.members, ledger_path(plan.options.ledger), besides=resumed)
    if not exposure.within(gaussian(plan.mu), plan.options.limits):
        return [f"{exposure.described(gaussian(plan.mu))} That is over a limit. {_remedy(plan, exposure)}"]
    if exposure.earlier:
        log.info("%s That is within the limits.", exposure.described(gaussian(plan.mu)))
    return []


def _named_by(folder: Path, ledger: Ledger) -> Handover:
    """By its weights or, where the folder is gone, as the last that was written there."""
    weights = weights_at(folder / "model") or weights_at(folder)
    there = [each for each in ledger.handovers if each.folder == str(folder.resolve())]
    found = ledger.of_weights(weights) if weights else next(reversed(there), None)
    if found is None:
        raise path_error(folder, "is no release that the ledger lists. Name an earlier run's --out.", "--replaces")
    return found


def _remedy(plan: Plan, exposure: Exposure) -> str:
    limits = plan.options.limits
    whole = proving_mu(limits)
    folder = shlex.quote(os.path.relpath(exposure.earlier[-1].folder))
    never_shared = f"If the last one was never shared, pass --replaces {folder}."
    if not exposure.within(gaussian(whole / math.sqrt(_MOST_SHARES)), limits):
        return f"{never_shared} Otherwise share that one again, train only on new people, or raise the limits."
    shares = next(n for n in range(1, _MOST_SHARES + 1) if exposure.within(gaussian(whole / math.sqrt(n)), limits))
    return f"{never_shared} Otherwise --releases {shares} fits what is left."


def is_entered(plan: Plan, private: Candidate) -> bool:
    return read_ledger(ledger_path(plan.options.ledger)).of_weights(private.weights_digest) is not None


def what_is_left(plan: Plan, shipped: Candidate) -> Releases:
    exposure = Exposure.of(plan.members, ledger_path(plan.options.ledger), besides=shipped.weights_digest)
    own = history_of(shipped.guarantee.accounts)
    limits = plan.options.limits
    spent = max(curve.mu for curve in exposure.curves(own)) ** 2 / proving_mu(limits) ** 2
    left = round(max(1 - spent, 0) * plan.options.releases)
    if left and not exposure.within([*own, *gaussian(plan.mu * math.sqrt(left))], limits):
        left -= 1
    return Releases(planned=plan.options.releases, earlier=len(exposure.earlier), spent=min(spent, 1.0), left=left)


def has_earlier(plan: Plan, besides: str | None) -> bool:
    """Whether it lists another model of these people than the one with these weights."""
    return bool(Exposure.of(plan.members, ledger_path(plan.options.ledger), besides=besides).earlier)


def enter(plan: Plan, built: Sequence[Candidate], out: Path) -> None:
    """It is checked again, since another run may have entered a model meanwhile."""
    path = ledger_path(plan.options.ledger)
    claim = built[0].guarantee
    weights = tuple(each.weights_digest for each in built)
    with locked(path) as ledger:
        exposure = Exposure.of(plan.members, path, besides=weights[0])
        own = history_of(claim.accounts)
        if exposure.earlier and not exposure.within(own, plan.options.limits):
            raise InputError(f"{exposure.described(own)} That is over a limit. {_remedy(plan, exposure)}")
        key = read_key(path)
        earlier = ledger.of_weights(weights[0])
        handover = Handover(
            date=earlier.date if earlier else datetime.date.today().isoformat(),
            folder=str(out.resolve()),
            weights=tuple(dict.fromkeys([*weights, *(earlier.weights if earlier else ())])),
            accounts=claim.accounts,
            people=tuple(sorted({keyed_digest(key, record.group) for record in plan.members if record.group})),
            texts=tuple(sorted({keyed_digest(key, text_key(record)) for record in plan.members})),
        )
        others = (each for each in ledger.handovers if each is not earlier)
        write_ledger(path, ledger.replace(handovers=(*others, handover)))
