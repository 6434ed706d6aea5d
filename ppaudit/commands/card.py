"""The audit's section in a model card."""

from pathlib import Path

from ppaudit.formats.digests import CARD, CARD_END, CARD_SECTION, CARD_START
from ppaudit.formats.report import Report
from ppaudit.reports.audit import audit_page
from ppaudit.reports.markup import markdown_summary, markdown_table
from ppaudit.reports.page import Table
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import display_path, write_file


def _section(report: Report) -> str:
    """`verify` compares cards with this, so it must stay the same for reports that are already out."""
    page = audit_page(report)
    blocks = (block for part in page.sections if part.title == "Membership attacks" for block in part.blocks)
    tables = [markdown_table(block) for block in blocks if isinstance(block, Table)]
    return "\n\n".join([f"\n{CARD_START}", *markdown_summary(page, "##"), *tables[:1], f"{CARD_END}\n"])


def has_foreign_section(report: Report, model: Path) -> bool:
    """The section is outside the digest, so it could say anything."""
    found = (model / CARD).is_file() and CARD_SECTION.search((model / CARD).read_text("utf-8", errors="replace"))
    return bool(found and found[0].strip() != _section(report).strip())


def write_card_section(report: Report, model: Path) -> None:
    from huggingface_hub import ModelCard

    if report.confidential or not model.is_dir():
        raise InputError("--model-card needs a model folder, and a report made without --show-text.")
    section, path = _section(report), model / CARD
    try:
        before = path.read_bytes().decode() if path.exists() else ""
        card = ModelCard(before if before.startswith("---") else f"---\n{{}}\n---\n{before}")
    except Exception:  # the hub's parser passes on YAML's errors
        message = "isn't UTF-8, or its metadata isn't valid YAML. Mend it, and scan again."
        raise InputError(f"{display_path(model)}/{CARD}: {message}") from None
    # Saving through the card would respell the metadata, which is inside the digest. So only its text is replaced.
    front = before[: len(before) - len(card.text)] if before.endswith(card.text) else ""
    text = before[len(front) :]
    card.text = CARD_SECTION.sub(lambda _: section, text, count=1) if CARD_SECTION.search(text) else text + section
    write_file(path, front + card.text)
