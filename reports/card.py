"""What a model card says of an audit. `verify` compares cards with this, so a stored report must keep giving it."""

import re
from typing import Any

from ppaudit.formats.report import Report
from ppaudit.reports.audit import attack_table, audit_page
from ppaudit.reports.markup import escaped, markdown_table, sentence
from ppaudit.reports.page import printable
from ppaudit.verdict.standing import standing_proof

_BARE_COMMAND = re.compile(r"(`ppaudit [a-z ]+`)")
_PIPELINES = {"token-classification": "token-classification", "question-answering": "question-answering"}
_PIPELINES |= {"causal-lm": "text-generation", "masked-lm": "fill-mask", "seq2seq": "text2text-generation"}
_PIPELINES |= {"preference": "text-generation", "similarity": "sentence-similarity"}
_PIPELINES |= {"embedding": "sentence-similarity", "retrieval": "feature-extraction"}


def card_section(report: Report) -> str:
    page = audit_page(report)
    parts = [f"## Privacy audit: {escaped(page.title)}", escaped(page.subtitle)]
    parts += [f"**{escaped(notice)}**" for notice in page.notices]
    parts.append(f"**{page.verdict.upper()}.** {sentence(page.headline, _BARE_COMMAND)}")
    for title, items in (("What to do next", page.next_steps), ("Why", page.reasons)):
        if items:
            parts += [f"### {title}", "\n".join(f"- {sentence(item, _BARE_COMMAND)}" for item in items)]
    adjusted = any(result.adjusted for result in report.attacks)
    table = attack_table(report.attacks, adjusted=adjusted, proved=bool(standing_proof(report)))
    return "\n\n".join([*parts, markdown_table(table)] if report.attacks else parts)


def _figures(report: Report) -> dict[str, float]:
    figures = {}
    best = report.attack(report.strongest)
    if best:
        figures = {"auc": best.judged.auc.value}
        if best.judged.tpr:
            figures["tpr_at_1pct_fpr"] = best.judged.tpr.value
    proof = standing_proof(report)
    if proof:
        figures |= {"auc_at_most": proof.auc, "tpr_at_1pct_fpr_at_most": proof.tpr}
    # YAML would read a smaller number's exponent as text.
    return {f"membership_{name}": round(value, 4) for name, value in figures.items()}


def card_metadata(report: Report) -> dict[str, Any]:
    audit = {"verdict": report.verdict, "basis": report.basis, "access": report.access}
    limits = {"limit_auc": round(report.limits.auc, 4), "limit_tpr": round(report.limits.tpr, 4)}
    return audit | {"date": printable(report.run.date)} | limits | _figures(report)


def model_index(report: Report) -> list[Any]:
    """In the form that the Hugging Face Hub shows as a model's results."""
    utility = {name: round(value, 4) for name, value in report.utility.items()}
    metrics = [{"type": printable(name), "value": value} for name, value in (_figures(report) | utility).items()]
    task = {"type": _PIPELINES.get(report.task, "text-classification")}
    data = {"type": "private", "name": "private"}
    results = [{"task": task, "dataset": data, "metrics": metrics}] if metrics else []
    return [{"name": printable(report.name), "results": results}]
