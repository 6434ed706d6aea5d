import io
import json
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
from browser import dom_of
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from ppaudit.formats.report import Finding
from ppaudit.reports import checklist, markup, renderings, terminal
from ppaudit.reports.page import Grid, Page, Section

HOSTILE = '<script>document.title="hacked"</script> | ![x](http://example.org/x) [red]\x1b[2J $\\frac$ `a'


def tags_in(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append(tag)
    parser.feed(html)
    return [tag for tag in found if tag != "code"]


def page_with(text):
    return Page(
        text,
        text,
        "fail",
        text,
        [text],
        [text],
        [],
        [Section(text, [f"A {text}", Grid([text, "b"], [[text, "b"]])], brief=True)],
    )


@given(st.text())
@example(HOSTILE)
def test_any_text_stays_text(text):
    page, plain, to_html = page_with(f"x{text}x"), page_with("x"), MarkdownIt("gfm-like", {"linkify": False}).render
    assert tags_in(markup.html(page)) == tags_in(markup.html(plain))
    assert tags_in(to_html(markup.markdown(page))) == tags_in(to_html(markup.markdown(plain)))
    screen = io.StringIO()
    terminal.show(page, Console(file=screen, width=400))
    assert "\x1b" not in screen.getvalue() and ("[red]" in screen.getvalue()) == ("[red]" in text)


def test_junit_shows_failures_and_doubts(leaky_report):
    doubt = Finding(id="x", severity="medium", message=HOSTILE, remedy="", blocks_pass=True)
    suite = ElementTree.fromstring(checklist.junit(leaky_report.model_copy(update={"findings": [doubt]})))[0]
    over = sum(attack.status == "over" for attack in leaky_report.attacks)
    assert int(suite.get("failures")) == len(suite.findall("*/failure")) == over + 1
    assert "<script>" in suite.find("*[@name='x']/error").get("message")


def test_the_published_schema_is_current_and_fits(cli, repository, leaky_report):
    for name, words in {"report": [], "comparison": ["--comparison"]}.items():
        assert json.loads(cli("schema", *words).out) == json.loads(
            (repository / f"docs/{name}.schema.json").read_text()
        )
    jsonschema.validate(json.loads(renderings(leaky_report)["report.json"]), json.loads(cli("schema").out))


def test_the_page_opens_in_chromium(leaky_report):
    html = renderings(leaky_report.model_copy(update={"name": HOSTILE}))["report.html"]
    assert not {"script", "img", "iframe", "a"} & set(tags_in(html)) and "url(http" not in html
    # The page itself allows no script, so a copy measures the layout.
    probe = "<script>document.body.dataset.fits = document.documentElement.scrollWidth <= innerWidth</script></body>"
    Path("page.html").write_text(html.replace("Content-Security-Policy", "x").replace("</body>", probe))
    dom = dom_of(Path("page.html"))
    assert '<strong id="verdict">FAIL</strong>' in dom and dom.count("<svg") == 3
    assert 'data-fits="true"' in dom and "<title>hacked" not in dom
