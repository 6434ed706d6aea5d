"""Building the report, once, from the subject, the results and the checks' answers."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ppaudit.api.check import Measured, Results
from ppaudit.api.subject import Subject
from ppaudit.attacks import membership_attacks
from ppaudit.audit.identification import identification
from ppaudit.audit.outcome import Outcome
from ppaudit.audit.provenance import describe_run
from ppaudit.checks import run_checks
from ppaudit.formats.digests import shipped_digests
from ppaudit.formats.policy import OF_STRAY_FILES
from ppaudit.formats.report import WITHHELD, Data, Exposed, Finding, Hardening, Report, Skipped, strongest
from ppaudit.reports.reasons import decided
from ppaudit.runtime.files import display_path, files_under

_UNDECIDED: dict[str, Any] = {"verdict": "inconclusive", "headline": "", "reasons": [], "next_steps": []}
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".onnx", ".gguf")
_QUOTED = 10  # records, with --show-text


def outcome_of(subject: Subject, results: Measured | None) -> Outcome:
    """Without results, the report is of the folder alone."""
    model = subject.model
    options = subject.options
    audited = subject.audited
    checks, findings = run_checks(subject, results)
    parts: dict[str, Any] = {}
    if results is None:
        parts["skipped"] = [Skipped(name=attack.name, reason="It needs --members.") for attack in membership_attacks()]
    else:
        parts |= _measured(results)
    if isinstance(results, Results):
        parts |= _attacked(subject, results)
    report = Report(
        name=model.folder.name,
        task=model.task.name,
        base=model.base and model.base.name,
        base_origin=subject.origin.base_is_public,
        base_digest=model.base.weights_digest() if model.base and subject.origin.base_is_public else None,
        access=options.access,
        **_UNDECIDED,
        confidential=options.show_text or subject.by_proof,
        limits=options.limits,
        checks=checks,
        findings=findings,
        hardening=Hardening(min_records=model.manifest.hardened_from) if model.manifest.hardened_from else None,
        files=_digests(subject, findings),
        run=describe_run(model.folder, options, subject.device),
        basis="proof" if subject.by_proof else "attacks",
        proof=subject.origin.proof,
        inputs=list(subject.data.files),
        **parts,
    )
    if not isinstance(results, Results):
        return Outcome(decided(report))
    filed = audited.in_file_order
    rows = np.array([record.row for record in audited.records_at(filed)])
    columns = {"is_member": audited.is_member[filed], "row": rows, "cluster": audited.clusters[filed]}
    scores = {name: curve.scores[filed] for name, curve in results.raw.items()}
    by_record = {name: values[filed] for name, values in results.by_record.items()}
    complete = not (results.out_of_time or (options.time_budget and audited.is_sampled_down))
    complete &= all(finding.id != "partly-decoded" for finding in findings)  # another day's disk may have room
    return Outcome(decided(report), columns, scores, results.utility_draws, complete, by_record)


def _digests(subject: Subject, findings: list[Finding]) -> dict[str, str]:
    """A guess can be tested against a digest, so a file that may hold records gets none unless it ships."""
    model = subject.model
    digests = shipped_digests(model.folder.root, [name for finding in findings for name in finding.files])
    stray = {name for each in findings if each.id in OF_STRAY_FILES and not each.waiver for name in each.files}
    if subject.target.files is None:
        files = files_under(model.folder.root).items()
        others = (name for name, path in files if not model.is_understood(path))
        stray = {name for name in others if not name.endswith(_WEIGHTS)}
    return {name: WITHHELD if name in stray else digest for name, digest in digests.items()}


def _measured(results: Measured) -> dict[str, Any]:
    return {
        "attacks": results.attacks,
        "controls": results.controls,
        "threats": results.threats,
        "skipped": results.skipped,
        "privacy": results.privacy,
        "utility": {name: interval.value for name, interval in results.utility.items()},
        "utility_intervals": results.utility,
        "utility_baseline": results.utility_baseline,
        "utility_on": "unseen records",
    }


def _attacked(subject: Subject, results: Results) -> dict[str, Any]:
    options = subject.options
    audited = subject.audited
    best = strongest(results.attacks).name
    members = audited.member_rows
    most_exposed = members[np.argsort(-results.raw[best].scores[members])]
    quoted = audited.records_at(most_exposed[:_QUOTED]) if options.show_text else []
    return {
        "people": results.people,
        "breakdowns": results.breakdowns,
        "references": results.references,
        "utility_on": "non-members" if audited.has_outsiders else "unseen records",
        "strongest": best,
        "adjustment": results.adjustment.how,
        "identification": identification(subject, results.evidence.target.outputs.embedding),
        "exposed": [Exposed(row=record.row, text=record.whole_text[:500]) for record in quoted],
        "data": Data(
            **asdict(audited.counts),
            members_file=display_path(options.members or ""),
            non_members_file=options.non_members and display_path(options.non_members),
            background=len(subject.sample.background),
            max_length=subject.length.tokens,
            max_length_source=subject.length.source,
            truncated=sum(example.is_cut for example in subject.examples),
            stride=options.stride,
            reading=subject.model.task.reading(audited.records[members[0]]),
        ),
    }
