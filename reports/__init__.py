"""A report in, text out."""

from ppaudit.formats.report import Comparison, Report
from ppaudit.reports import charts, checklist, markup
from ppaudit.reports.annex import annex_page
from ppaudit.reports.audit import audit_page
from ppaudit.reports.bom import bill_of_materials
from ppaudit.reports.comparison import comparison_page


def renderings(report: Report | Comparison) -> dict[str, str]:
    """Every page of a report, by the name of its file."""
    if isinstance(report, Comparison):
        page = comparison_page(report)
        others = {"tradeoff.svg": charts.tradeoff(report)} if report.metric and not report.protection else {}
    else:
        page = audit_page(report)
        annex = annex_page(report)
        others = {"junit.xml": checklist.junit(report), "checklist.md": checklist.markdown(report)}
        others |= {"annex.html": markup.html(annex), "annex.md": markup.markdown(annex)}
        others["bom.cdx.json"] = bill_of_materials(report)
    if report.protection:
        limits = (report.models[0] if isinstance(report, Comparison) else report).limits
        others["tradeoff.svg"] = charts.ways(report.protection, limits.auc)
    pages = {"report.html": markup.html(page), "report.md": markup.markdown(page)}
    return pages | others | {"report.json": report.model_dump_json(indent=1) + "\n"}
