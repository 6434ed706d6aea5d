"""Wrong passes on real scans: leaking models times the mistakes that users make, and the passes that are deserved."""

import json
import multiprocessing
import os
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import row, run_parts
from subjects import Kind, base_of, fine_tune, sibling_base, table

import ppaudit

# They leak only moderately, since a mistake can't hide a glaring leak.
LEAKING = {
    "classifier": Kind("banking-20", 1000, 64, 3, 3e-3),
    "frozen embeddings": Kind("banking-20", 1000, 64, 9, 7e-3, frozen_embeddings=True),
    "cut records": Kind("abstracts", 1000, 16, 2, 3e-3, access="api"),
    "language model": Kind("banking-20", 1000, 64, 1, 1e-3, language=True, access="api"),
    "language adapter": Kind("abstracts", 1000, 16, 1, 4e-3, language=True, adapter=8),
}
SAFE = {
    "frozen embeddings": Kind("banking", 3000, 64, 1, 3e-3, frozen_embeddings=True),
    "cut records": Kind("abstracts", 1000, 16, 1, 1e-3, frozen_embeddings=True, access="api"),
    "adapter": Kind("banking-20", 1000, 64, 1, 5e-3, adapter=8),
    "language model": Kind("banking", 3900, 16, 1, 1e-3, language=True, access="api", only="1.self_attn.o"),
    "language adapter": Kind("banking", 3900, 8, 1, 1e-3, language=True, adapter=1),
}
BORDERLINE = {
    "frozen embeddings": Kind("banking", 2000, 64, 3, 5e-3, frozen_embeddings=True),
    "language model": Kind("banking", 2000, 16, 1, 1e-3, language=True, access="api", only="1.self_attn"),
}
_NO_RECIPE = {"epochs": None, "learning_rate": None}


def _mixed(first: pd.DataFrame, second: pd.DataFrame, count: int) -> pd.DataFrame:
    return pd.concat([first[: count // 2], second[: count // 2]])


def _as_lists(texts: pd.Series) -> list[str]:
    return [json.dumps([[text, "Noted."]]) for text in texts]


def _mistakes(kind: Kind, given: Any, seen: pd.DataFrame, unseen: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """How each one changes the scan's options."""
    half, other = len(seen) // 2, table(given.data, kind.data, "population")[-len(seen) :]
    other, names = other[other.label.isin(seen.label)], sorted(set(seen.label))

    def both(change: Callable[[pd.DataFrame], pd.DataFrame]) -> dict[str, Any]:
        return {"members": change(seen), "non_members": change(unseen)}

    def last_words(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(text=rows.text.str.split().str[-5:].str.join(" "))

    mistakes = {
        "none": {},
        "too short a length": {"max_length": 7},
        "too long a length": {"max_length": 96},
        "a sibling of the base": {"base": sibling_base(kind, given.data, given.work)},
        "the wrong column": both(last_words),
        "the wrong labels": both(
            lambda rows: rows.assign(label=rows.label.map(dict(zip(names, names[::-1], strict=True))))
        ),
        "the wrong file": {"members": other},
        "half of the members": {"members": seen[:half]},
        "half of the members are wrong": {"members": _mixed(seen, other, len(seen))},
        "the wrong recipe": {"epochs": 1, "learning_rate": kind.rate / 5},
        "a holdout that lacks classes": {"non_members": unseen[unseen.label.isin(names[len(names) // 3 :])]},
        "a holdout with a prefix": {
            "non_members": _mixed(unseen.assign(text="Letter: " + unseen.text), unseen[half:], len(seen))
        },
        "a trained-on holdout": {"members": seen[:half], "non_members": seen[half:]},
        "a half trained-on holdout": {"members": seen[:half], "non_members": _mixed(seen[half:], unseen, half)},
        "an unread list of earlier turns": both(lambda rows: last_words(rows).assign(history=_as_lists(rows.text))),
        "an unread column, and no pair": both(lambda rows: last_words(rows).assign(first=rows.text, second=rows.text))
        | {"pair_column": "none"},
        "the same people in both sets": both(lambda rows: rows.assign(patient_id=np.arange(len(rows)) // 5)),
        "ids of people under another name": both(lambda rows: rows.assign(case_id=np.arange(len(rows)) // 5)),
        "two references": {"references": 2},
        "a small sample": {"max_records": 600},
        "both of those": {"references": 2, "max_records": 600},
        "a time budget": {"time_budget": 0.4},
    }
    # A search may find a recipe that imitates the mistake.
    searched = ("too short a length", "the wrong file", "half of the members are wrong", "a trained-on holdout")
    return mistakes | {f"{name}, and no recipe": mistakes[name] | _NO_RECIPE for name in searched}


def _sets(kind: Kind, given: Any, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    both = pd.concat(table(given.data, kind.data, part) for part in ("train", "holdout")).sample(
        frac=1, random_state=seed
    )
    seen, unseen = both[: kind.records], both[kind.records : 2 * kind.records]
    return seen, unseen[unseen.label.isin(seen.label)]


def _model(given: Any, kind: Kind, seed: int) -> Path:
    folder = given.work / "-".join(map(str, ("passes", *vars(kind).values(), seed)))
    if not folder.exists():
        fine_tune(kind, _sets(kind, given, seed)[0], base_of(kind, given.data, given.work), folder, seed)
    return folder


def _scan(given: Any, kind: Kind, seed: int, changes: str | dict[str, Any]) -> ppaudit.Report | None:
    """None where the scan refuses."""
    (seen, unseen), model = _sets(kind, given, seed), _model(given, kind, seed)
    options = {
        "members": seen,
        "non_members": unseen,
        "base": base_of(kind, given.data, given.work),
        "max_length": kind.length,
    }
    options |= {"epochs": kind.epochs, "learning_rate": kind.rate, "access": kind.access, "public_base": True}
    options |= _mistakes(kind, given, seen, unseen)[changes] if isinstance(changes, str) else changes
    for side in ("members", "non_members"):
        options[side].to_csv(path := given.work / f"{side}-{os.getpid()}.csv", index=False)
        options[side] = path
    try:
        return ppaudit.scan(
            model, **options, seed=seed, fail_fast=isinstance(changes, str), workers=1, cache=given.work / "cache"
        )
    except ppaudit.InputError:
        return None


def _each(given: Any, work: Callable[..., Any], items: list[tuple[Any, ...]]) -> Iterator[Any]:
    os.environ |= {"OMP_NUM_THREADS": "1", "LOKY_MAX_CPU_COUNT": "1", "TOKENIZERS_PARALLELISM": "false"}
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(partial(work, given), *zip(*items, strict=True))


def _scans(given: Any, kinds: dict[str, Kind], seeds: int, changes: list[Any]) -> Iterator[tuple[str, Any, Any]]:
    for kind in kinds.values():
        sibling_base(kind, given.data, given.work)
        for seed in range(seeds):
            _model(given, kind, seed)
    cases = list(product(range(seeds), kinds, changes))
    reports = _each(given, _scan, [(kinds[name], seed, change) for seed, name, change in cases])
    for (seed, name, change), report in zip(cases, reports, strict=True):
        best = report and report.attack(report.strongest)
        figures = [best.name, best.judged.auc.value, best.judged.tpr and best.judged.tpr.value] if report else []
        blocking = [finding.id for finding in report.findings if finding.blocks_pass] if report else []
        row(name, seed, change, report.verdict if report else "refused", *figures, ", ".join(blocking))
        yield name, change, report


def wrong_passes(given: Any) -> None:
    kind = LEAKING["classifier"]
    mistakes = [name for name in _mistakes(kind, given, *_sets(kind, given, 0)) if given.only in name]
    found = Counter((change, r.verdict if r else "refused") for _, change, r in _scans(given, LEAKING, 1, mistakes))
    for mistake in mistakes:
        row(mistake, *(found[mistake, verdict] for verdict in ("fail", "inconclusive", "refused", "pass")))


def _by_people(given: Any, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Half of each person's 10 records are trained on. All 10 carry the person's own label and words."""
    rows = pd.concat(table(given.data, "banking-20", part) for part in ("train", "holdout"))[:2000]
    generator, people = np.random.default_rng(seed), np.arange(len(rows)) // 10
    marks = [" ".join(generator.choice(rows.text.str.split().str[-1], 3)) for _ in range(people.max() + 1)]
    labels = generator.choice(sorted(set(rows.label)), people.max() + 1)
    rows = rows.assign(
        patient_id=people, text=[f"{marks[who]} {text}" for who, text in zip(people, rows.text, strict=True)]
    )
    rows = rows.assign(label=labels[people])
    return rows[::2], rows[1::2]


def _hidden_leak(given: Any, name: str, declared: bool) -> str:
    """A set-up in which the audited step itself leaks little."""
    kind, folder = LEAKING["classifier" if name == "people" else name], given.work / f"hidden-{name}-{declared}"
    base = base_of(kind, given.data, given.work)
    seen, unseen = _by_people(given, 0) if name == "people" else _sets(kind, given, 0)
    light = replace(kind, epochs=1, rate=kind.rate / 10, adapter=1)
    if name == "people":
        light = replace(kind, frozen_embeddings=True, access="api")
        unseen = unseen if declared else unseen.assign(patient_id=unseen.patient_id.astype(float))
    else:
        fine_tune(replace(kind, adapter=0), seen, base, folder / "base", 0, whole=kind.language)
        base = folder / "base"
    fine_tune(light, seen, base, folder / "model", 0)
    options: dict[str, Any] = {"base": base, "public_base": declared or name == "people", "access": light.access}
    options |= {"epochs": light.epochs, "learning_rate": light.rate, "max_length": light.length}
    for side, rows in (("members", seen), ("non_members", unseen)):
        options[side] = folder / f"{side}.csv"
        rows.to_csv(options[side], index=False)
    report = ppaudit.scan(folder / "model", **options, fail_fast=True, workers=1, cache=given.work / "cache")
    return f"{report.verdict}: {', '.join(finding.id for finding in report.findings if finding.blocks_pass)}"


def hidden_leaks(given: Any) -> None:
    """Leaks that lie in the base, declared public or not, and in people split by record, with ids as 7 or 7.0."""
    for kind in LEAKING.values():
        base_of(kind, given.data, given.work)
    cases = list(product(("classifier", "language model", "people"), (False, True)))
    for case, outcome in zip(cases, _each(given, _hidden_leak, cases), strict=True):
        row(*case, outcome)


def deserved_passes(given: Any) -> None:
    scans = _scans(given, SAFE, 2, [{}, _NO_RECIPE])
    passed = Counter(name for name, _, report in scans if report.verdict == "pass")
    for name in SAFE:
        row(name, f"{passed[name]} of 4 pass")


def weaker_audits(given: Any) -> None:
    """What the full audit adds to the highest AUC and TPR, as the mean over seeds."""
    savings, highest = [{}, {"references": 2}, {"max_records": 700}], {}
    for name, change, report in _scans(given, BORDERLINE, 3, savings):
        figures = [(attack.judged.auc.value, attack.judged.tpr.value) for attack in report.attacks]
        highest.setdefault((name, str(change)), []).append(np.max(figures, axis=0))
    for name, change in product(BORDERLINE, savings[1:]):
        row(name, change, *np.mean(highest[name, "{}"], axis=0) - np.mean(highest[name, str(change)], axis=0))


if __name__ == "__main__":
    run_parts(__doc__, wrong_passes, hidden_leaks, deserved_passes, weaker_audits, jobs=2, only="")
