"""Is what ships what was audited, under a policy at least as strict as today's? This needs no torch."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ppaudit.audit.provenance import (
    input_digest,
    shown_option,
)
from ppaudit.formats.ledger import ledger_path, read_ledger
from ppaudit.formats.options import ScanOptions, Tag
from ppaudit.formats.policy import Limits
from ppaudit.formats.report import Report
from ppaudit.models.folder import locate
from ppaudit.records.table import column_key
from ppaudit.release.card import has_foreign_section
from ppaudit.release.old_passes import faults_of_release_0_1
from ppaudit.release.recheck import recheck
from ppaudit.release.scan_history import Digests, known_inputs
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import display_path, links_out_of
from ppaudit.runtime.progress import log
from ppaudit.verdict.judgement import judge

# Every other option that a policy sets must be as the audit had it.
_JUDGED_APART = {"limits", "waivers", "access", "base", "references", "max_records", "threats", "trust_declared_dp"}


def verify(
    report: Report, model: Path, policy: ScanOptions, *, card: bool = True, folder: Path | None = None
) -> list[str]:
    """Raises unless the report's verdict applies to this folder. Returns the harmless changes since the audit.

    Only what `policy` was given is compared. `folder` is the report's.
    """
    if not model.exists():
        raise InputError(f"model {display_path(model)}: no such folder. Check the path.")
    if links_out_of(model):
        raise InputError(f"{display_path(model)}: holds links that lead out of it. Put the files themselves in.")
    inputs = known_inputs(report, folder, Cache.at(policy.cache))
    harmless, problems = recheck(report, model, policy, inputs)
    earned = judge(report).verdict
    if earned != report.verdict:
        problems.append(f"The report says {report.verdict}, but its own checks and figures give {earned}. Scan again.")
    if card and has_foreign_section(report, model):
        problems.append("The card's ppaudit parts aren't this report's. Write them with `ppaudit report --model-card`.")
    if report.access == "api" and policy.access == "weights":
        problems.append("The report is for --access api, so it doesn't clear weights. Scan again, or pass that flag.")
    stricter = _stricter(policy.limits, report.limits) if "limits" in policy.model_fields_set else ()
    problems += [f"The policy's {name} are stricter than the report's. Scan again." for name in stricter]
    problems += [
        f"The audit didn't keep to the policy's {name}. Scan again." for name in _departures(policy, report, inputs)
    ]
    for finding, waiver in ((finding, finding.waiver) for finding in report.findings if finding.waiver):
        granted = policy.waivers if "waivers" in policy.model_fields_set else [waiver]
        if waiver.expired:
            problems.append(f"The waiver for {waiver.finding} expired on {waiver.expires}. Scan again.")
        elif not any(other.covers(finding.id, finding.files) for other in granted):
            problems.append(f"The report rests on a waiver for {finding.id}, which the policy lacks. Scan again.")
    if _is_replaced(report, model, policy):
        problems.append("The ledger has this model as replaced and never shared. Share the one that replaced it.")
    if problems:
        raise InputError(*problems)
    report.limits.warn_if_void()
    if not report.checks:
        log.warning("warning: this report is from a release with weaker checks, which passed some leaks. Scan again.")
    for fault in faults_of_release_0_1(report):
        log.warning("warning: this pass is from release 0.1, which %s. Scan again.", fault)
    return harmless


def _is_replaced(report: Report, model: Path, policy: ScanOptions) -> bool:
    if report.basis != "proof" and not report.has_loose_guarantee:
        return False
    handover = read_ledger(ledger_path(policy.ledger)).of_weights(locate(model).weights_digest())
    return bool(handover and handover.replaced)


def _has_other_file(name: str, path: Path, report: Report, inputs: Sequence[Digests]) -> bool:
    """A release job may have neither the records nor their digests. The file's name is then all to compare."""
    if inputs and path.exists():
        return input_digest(path) not in {each.get(name) for each in inputs}
    return Path(report.run.options.get(name, "")).name != path.name


def _has_other_value(name: str, wanted: Any, ran: Any) -> bool:
    if name == "public_base":  # a declaration that wasn't needed does no harm
        return bool(ran and not wanted)
    if name == "ignore_columns":
        return not set(map(column_key, ran or ())) <= set(map(column_key, wanted))
    if name.endswith("_column"):
        return column_key(wanted) != column_key(ran or "")
    return bool(shown_option(name, wanted) != ran)


def _has_other_base(named: str, report: Report) -> bool:
    """By its weights where it is at hand, and else by its name."""
    with suppress(InputError):
        if report.base_digest:
            return locate(named, role="base", download=False).weights_digest() != report.base_digest
    return Path(named).name != Path(report.base or "").name


def _departures(policy: ScanOptions, report: Report, inputs: Sequence[Digests]) -> Iterator[str]:
    ran = report.run.options
    given = policy.model_fields_set
    by_proof = report.basis == "proof"
    is_own_training = by_proof or report.has_loose_guarantee
    # A recipe is checked against the model by the scan itself.
    compared = given - _JUDGED_APART - set(policy.tagged(Tag.THIS_RUN | Tag.RECIPE))
    if is_own_training:  # a policy describes the team's own training; `protect` has another, which its manifest binds
        compared -= set(policy.tagged(Tag.ONE_TRAINING)) - set(ran)
    for name in sorted(compared):
        wanted = getattr(policy, name)
        if isinstance(wanted, Path):
            if _has_other_file(name, wanted, report, inputs):
                yield name
        elif wanted is not None and _has_other_value(name, wanted, ran.get(name)):
            yield name
    if policy.base and not is_own_training and _has_other_base(policy.base, report):
        yield "base"
    rests_on_trust = by_proof and (ran.get("dp_noise") or (report.proof and report.proof.from_outside))
    if rests_on_trust and given and not policy.trust_declared_dp:
        yield "trust_declared_dp"
    done = dict(ran)
    if report.verdict == "pass" and report.references:  # a time budget may have left fewer than were asked for
        done["references"] = report.references.count
    for name in sorted(given & {"references", "max_records"}):
        if done.get(name, 0) < getattr(policy, name):
            yield name
    if not set(policy.threats) <= set(ran.get("threats", ())):
        yield "threats"


def _stricter(wanted: Limits, applied: Limits) -> Iterator[str]:
    if wanted.stricter_than(applied):
        yield "limits"
    # With no limits of their own, people are held to those of records.
    if (wanted.person or applied.person) and (wanted.person or wanted).stricter_than(applied.person):
        yield "limits by person"
    if wanted.subgroup and wanted.subgroup.stricter_than(applied.subgroup):
        yield "limits by subgroup"
    if any(name not in applied.threats or limit < applied.threats[name] for name, limit in wanted.threats.items()):
        yield "limits on other attacks"
    if not set(wanted.require) <= set(applied.require):
        yield "required tests"
