import re
import runpy


def test_the_tables_of_attacks_and_checks_are_those_of_the_code(repository):
    rewritten = runpy.run_path(str(repository / "docs/tables.py"))["rewritten"]
    for name, row in {"attacks.md": "[`weight-change`]", "reports.md": "`distribution-shift`"}.items():
        page = (repository / "docs" / name).read_text()
        assert row in page and rewritten(page) == page, "Run `make docs`."


def test_every_link_leads_somewhere(repository):
    for page in (repository / "README.md", *(repository / "docs").glob("*.md")):
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                page.name,
                anchor,
            )
