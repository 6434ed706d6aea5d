"""An audit as a machine-learning bill of materials, in CycloneDX 1.6."""

import json
from typing import Any

from ppaudit.formats.report import Interval, Report
from ppaudit.reports.kinds import tests_by_kind
from ppaudit.verdict.standing import standing_proof


def _metric(name: str, figure: Interval, **more: str) -> dict[str, Any]:
    bounds = {"lowerBound": f"{figure.low:.4f}", "upperBound": f"{figure.high:.4f}"}
    return {"type": name, "value": f"{figure.value:.4f}", "confidenceInterval": bounds, **more}


def _metrics(report: Report) -> list[dict[str, Any]]:
    metrics = [_metric(name, figure, slice=report.utility_on) for name, figure in report.utility_intervals.items()]
    for attack in report.attacks:
        figures = {"AUC": attack.judged.auc, "TPR at 1% FPR": attack.judged.tpr}
        metrics += [_metric(f"{attack.name}: {name}", figure) for name, figure in figures.items() if figure]
    return metrics + [_metric(f"{threat.name}: {threat.metric}", threat.result) for threat in report.threats]


def _properties(report: Report) -> list[dict[str, str]]:
    values: dict[str, object] = {"verdict": report.verdict, "basis": report.basis, "access": report.access}
    values |= {"date": report.run.date, "limit:auc": report.limits.auc, "limit:tpr": report.limits.tpr}
    proof = standing_proof(report)
    if proof:
        values |= {"proof:auc": proof.auc, "proof:tpr": proof.tpr, "proof:mu": proof.mu}
    claim = report.privacy
    if claim and claim.claimed_epsilon is not None:
        values |= {"dp:claimed-epsilon": claim.claimed_epsilon, "dp:delta": claim.delta, "dp:unit": claim.unit}
    values |= {f"check:{check.id}": check.status for check in report.checks}
    values |= {f"release:{name}": text for name, text in report.release}
    return [{"name": f"ppaudit:{name}", "value": str(value)} for name, value in values.items() if value is not None]


def bill_of_materials(report: Report) -> str:
    release = report.release
    untested = [test for test in tests_by_kind(report) if not test.result]
    considerations = {
        "users": [release.recipient] if release.recipient else [],
        "useCases": [release.purpose] if release.purpose else [],
        "technicalLimitations": [report.headline, *(f"Not tested: {test.title}. {test.why_not}" for test in untested)],
    }
    data = {"type": "dataset", "name": "training records", "classification": "private"}
    if release.data:
        data |= {"description": release.data}
    # The card's digest is of its authors' part, and that of a folder isn't of any one file.
    files = [
        {"type": "file", "name": name, "hashes": [{"alg": "SHA-256", "content": digest}]}
        for name, digest in report.files.items()
        if name != "README.md" and not name.endswith("/")
    ]
    model = {
        "type": "machine-learning-model",
        "bom-ref": "model",
        "name": report.name,
        "pedigree": {"ancestors": [{"type": "machine-learning-model", "name": report.base}] if report.base else []},
        "modelCard": {
            "modelParameters": {"task": report.task, "datasets": [data]},
            "quantitativeAnalysis": {"performanceMetrics": _metrics(report)},
            "considerations": considerations,
        },
        "components": files,
        "properties": _properties(report),
    }
    tool = {"type": "application", "name": "ppaudit", "version": report.run.versions.get("ppaudit", "unknown")}
    head = {"bomFormat": "CycloneDX", "specVersion": "1.6", "version": 1, "metadata": {"tools": {"components": [tool]}}}
    return json.dumps(head | {"components": [model]}, indent=1) + "\n"
