"""A report in, text out."""

from ppaudit.formats.report import Comparison, Report


def renderings(report: Report | Comparison) -> dict[str, str]:
    """Every file of a report folder that is safe to publish, by name."""
    from ppaudit.reports import checklist, markup

    if isinstance(report, Comparison):
        from ppaudit.reports.charts import tradeoff
        from ppaudit.reports.comparison import comparison_page

        page, others = comparison_page(report), {"tradeoff.svg": tradeoff(report)}
    else:
        from ppaudit.reports.audit import audit_page

        page, others = (
            audit_page(report),
            {"junit.xml": checklist.junit(report), "checklist.md": checklist.markdown(report)},
        )
    pages = {"report.html": markup.html(page), "report.md": markup.markdown(page)}
    return pages | others | {"report.json": report.model_dump_json(indent=1) + "\n"}
