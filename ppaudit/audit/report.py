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
from ppaudit.audit.verdict import decided
from ppaudit.checks import run_checks
from ppaudit.formats.digests import shipped_digests
from ppaudit.formats.policy import OF_STRAY_FILES
from ppaudit.formats.report import WITHHELD, Data, Exposed, Finding, Hardening, Report, Skipped, strongest
from ppaudit.models.contents import is_understood
from ppaudit.runtime.files import display_path, files_under

_UNDECIDED: dict[str, Any] = {"verdict": "inconclusive", "headline": "", "reasons": [], "next_steps": []}
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".onnx", ".gguf")
_QUOTED = 10  # records, with --show-text


def outcome_of(subject: Subject, results: Measured | None) -> Outcome:
    """Without results, the report is of the folder alone."""
    model, options, audited = subject.model, subject.options, subject.audited
    checks, findings = run_checks(subject, results)
    lacking = f"It needs {'--non-members' if subject.members else '--members'}."
    parts: dict[str, Any] = {"skipped": [Skipped(name=attack.name, reason=lacking) for attack in membership_attacks()]}
    parts |= _measured(subject, results) if results else {}
    parts |= _attacked(subject, results) if isinstance(results, Results) else {}
    report = Report(
        name=model.folder.name,
        task=model.task.name,
        base=model.base and model.base.name,
        base_origin=subject.base_origin,
        base_digest=model.base.weights_digest() if model.base and subject.base_origin else None,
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
        proof=subject.proof,
        inputs=list(subject.inputs),
        **parts,
    )
    if not isinstance(results, Results):
        return Outcome(decided(report))
    rows = np.array([record.row for record in audited.records])
    columns = {"is_member": audited.is_member, "row": rows, "cluster": audited.clusters}
    scores = {name: curve.scores for name, curve in results.raw.items()}
    complete = not (results.out_of_time or (options.time_budget and audited.is_sampled_down))
    complete &= all(finding.id != "partly-decoded" for finding in findings)  # another day's disk may have room
    return Outcome(decided(report), columns, scores, results.utility_draws, complete, dict(results.by_record))


def _digests(subject: Subject, findings: list[Finding]) -> dict[str, str]:
    """A guess can be tested against a digest, so a file that may hold records gets none unless it ships."""
    model = subject.model
    digests = shipped_digests(model.folder.root, [name for finding in findings for name in finding.files])
    stray = {name for each in findings if each.id in OF_STRAY_FILES and not each.waiver for name in each.files}
    if not subject.ships_weights:
        files = files_under(model.folder.root).items()
        others = (name for name, path in files if not is_understood(path, model.folder, model.base, model.tokenizer))
        stray = {name for name in others if not name.endswith(_WEIGHTS)}
    return {name: WITHHELD if name in stray else digest for name, digest in digests.items()}


def _measured(subject: Subject, results: Measured) -> dict[str, Any]:
    parts = ("attacks", "controls", "threats", "privacy", "utility_baseline")
    return {name: getattr(results, name) for name in parts} | {
        "utility": {name: interval.value for name, interval in results.utility.items()},
        "utility_intervals": results.utility,
        "utility_on": "unseen records",
    }


def _attacked(subject: Subject, results: Results) -> dict[str, Any]:
    options, audited, best = subject.options, subject.audited, strongest(results.attacks).name
    exposed = np.argsort(-results.raw[best].scores[audited.is_member])[: _QUOTED if options.show_text else 0]
    return {name: getattr(results, name) for name in ("people", "breakdowns", "skipped", "references")} | {
        "utility_on": "unseen records" if audited.swapped else "non-members",
        "strongest": best,
        "adjustment": results.adjustment.how,
        "identification": identification(subject, results.evidence.target.outputs.embedding),
        "exposed": [Exposed(row=audited.records[at].row, text=audited.records[at].whole_text[:500]) for at in exposed],
        "data": Data(
            **asdict(audited.counts),
            members_file=display_path(options.members or ""),
            non_members_file=options.non_members and display_path(options.non_members),
            background=len(subject.background),
            max_length=subject.length.tokens,
            max_length_source=subject.length.source,
            truncated=sum(example.is_cut for example in subject.examples),
            stride=options.stride,
            reading=subject.model.task.reading(audited.records[0]),
        ),
    }
