"""Rewrites the manual's tables of attacks and checks from the code. Run it with `make docs`."""

import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType
from typing import Any

from ppaudit.api.attack import Attack
from ppaudit.api.check import Check
from ppaudit.attacks import membership_attacks

_NEEDS = {
    "references": "reference models", "weights": "the weights", "tokens": "trained embeddings that aren't tied",
    "variants": "`--tagger`", "base": "a base that can do the task", "correct": "answers that are right or wrong",
    "entropy": "one class a record", "least_likely": "a language model", "by_token": "a language model",
}  # fmt: skip
_CITATION = re.compile(r"[A-Z]\w+(?: et al\.| and [A-Z]\w+) \d{4}")
_FINDING = re.compile(r'\b(failure|blocker|blocked)\(\s*"([\w-]+)"|"([\w-]+)": \((failure|blocker),')


def _defined_in(package: str, kind: type) -> dict[Any, ModuleType]:
    modules = (import_module(f"{package}.{file.name}") for file in iter_modules(import_module(package).__path__))
    return {item: module for module in modules for item in vars(module).values() if isinstance(item, kind)}


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def attacks() -> str:
    modules, rows = _defined_in("ppaudit.attacks", Attack), []
    for attack in (attack for attack in membership_attacks() if attack in modules):
        module, needs = (
            modules[attack],
            (_NEEDS[need] if isinstance(need, str) else need.requirement for need in attack.needs),
        )
        link = f"[`{attack.name}`](../attacks/{module.__name__.rpartition('.')[2]}.py)"
        cited = "; ".join(_CITATION.findall(module.__doc__ or ""))
        rows.append([link, attack.summary, ", ".join(filter(None, dict.fromkeys(needs))), cited])
    return _table(["Attack", "What it does", "Needs", "After"], rows)


def checks() -> str:
    rows = []
    for check, module in _defined_in("ppaudit.checks", Check).items():
        found = _FINDING.findall(Path(str(module.__file__)).read_text())
        named = {f"`{match[1] or match[2]}`{' (fails)' * ('failure' in match)}" for match in found}
        rows.append([f"`{check.name}`", check.label, check.summary, ", ".join(sorted(named))])
    return _table(["Check", "On the first screen", "Holds if", "Findings that stop a pass"], rows)


def rewritten(page: str) -> str:
    for table in (attacks, checks):
        start, end = f"<!-- {table.__name__}: made by tables.py -->", "<!-- end -->"
        if start in page:
            before, _, rest = page.partition(start)
            page = f"{before}{start}\n\n{table()}\n\n{end}{rest.partition(end)[2]}"
    return page


if __name__ == "__main__":
    for path in Path(__file__).parent.glob("*.md"):
        path.write_text(rewritten(path.read_text()))
