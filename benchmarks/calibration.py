"""The verdict's own error rates."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from common import row, run_parts
from derived import with_derived_files
from scipy import stats
from yardsticks import BASE, trained

from ppaudit.api.attack import Attack, Evidence
from ppaudit.api.signal import OUTPUTS, Observation
from ppaudit.api.subject import Subject
from ppaudit.attacks import membership_attacks, weight_change
from ppaudit.attacks.neighbourhood import VARIANTS
from ppaudit.audit.controls import run_controls
from ppaudit.audit.measurement import base_outputs, gather_evidence, signals_for, with_references
from ppaudit.audit.preflight import preflight
from ppaudit.audit.sample import with_sample
from ppaudit.audit.scores import judge_attacks
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.policy import Limits
from ppaudit.records.audit_set import AuditSet, draw_audit_set
from ppaudit.references.plan import ReferencePlan
from ppaudit.runtime.cache import Cache
from ppaudit.stats.folds import out_of_fold_scores
from ppaudit.stats.limits import corrected_tail, status
from ppaudit.stats.roc import Roc

SCENARIOS = ("random", "repeats", "people", "unequal", "shifted", "swapped")


@dataclass(frozen=True)
class Scored:
    """An audit set with all its evidence. References are blind to membership, so they serve any split of it."""

    subject: Subject
    evidence: Evidence
    base_vectors: np.ndarray
    scores: dict[str, np.ndarray]

    @staticmethod
    def read(model: Path, options: ScanOptions, cache: Cache) -> "Scored":
        subject = with_sample(preflight(model, options), options.max_records)
        base = base_outputs(subject, cache)
        evidence = gather_evidence(subject, cache, base)
        plan = ReferencePlan(subject, signals_for(subject), cache, deadline=None, share_teachers=False)
        evidence = with_references(subject, evidence, plan.train(evidence.target.outputs.margin))
        blind = [
            a
            for a in membership_attacks()
            if not a.unmet(evidence) and a.name != "cls-probe" and subject.audited.has_outsiders
        ]
        return Scored(subject, evidence, base.embedding, {attack.name: attack.score(evidence) for attack in blind})

    def fails(self, audited: AuditSet, rows: np.ndarray, seed: int) -> bool:
        """Only the probe and the controls depend on who is called a member, so only they are fitted again."""

        def part(seen: Observation) -> Observation:
            signals = (OUTPUTS.name, VARIANTS.name, weight_change.SIGNAL.name)
            by_record = (name for name in seen.arrays if name.partition("/")[0] in signals)
            return Observation({**seen.arrays, **{name: seen.arrays[name][rows] for name in by_record}})

        def as_scored(attack: Attack) -> Attack:
            known = self.scores.get(attack.name)
            return attack if known is None else replace(attack, score=lambda _: known[rows])

        whole = self.evidence
        evidence = replace(
            whole,
            target=part(whole.target),
            lengths=whole.lengths[rows],
            classes=whole.classes[rows],
            out_of_fold=lambda features: out_of_fold_scores(features, audited.is_member, audited.clusters, seed),
            references=[part(reference) for reference in whole.references],
            trained_on=whole.trained_on[:, rows],
            tokens=replace(whole.tokens, occurs=whole.tokens.occurs[rows]),
        )
        members = [record for record, inside in zip(audited.records, audited.is_member, strict=True) if inside]
        found = judge_attacks(
            replace(self.subject.with_data(members=members), sample=replace(self.subject.sample, audited=audited)),
            [as_scored(attack) for attack in membership_attacks()],
            evidence,
            run_controls(audited, evidence, self.base_vectors[rows]),
        )
        return any(result.status == "over" for result in found.attacks) or bool(
            found.people and found.people.verdict == "fail"
        )


@dataclass(frozen=True)
class Unseen:
    """Records that a real model never saw."""

    plain: Scored
    swapped: Scored

    @staticmethod
    def read(model: Path, first: Path, second: Path, base: Any, tagger: str, **recipe: Any) -> "Unseen":
        options = ScanOptions(members=first, base=base, workers=1, **recipe)
        with tempfile.TemporaryDirectory() as folder:
            cache = Cache(options.cache or Path(folder))
            return Unseen(
                *(
                    Scored.read(model, options.replace(**more), cache)
                    for more in ({"non_members": second}, {"tagger": tagger})
                )
            )

    def fails(self, scenario: str, seed: int, size: int) -> bool:
        generator = np.random.default_rng([seed, SCENARIOS.index(scenario)])
        if scenario == "swapped":
            whole = self.swapped.subject.audited
            pairs = generator.permutation(len(whole.member_rows))[:size]
            rows = np.concatenate([whole.member_rows[pairs], whole.other_rows[pairs]])
            audited = replace(
                whole,
                records=[whole.records[at] for at in rows],
                is_member=whole.is_member[rows],
                clusters=whole.clusters[rows],
                in_file_order=np.arange(len(rows)),
            )
            return self.swapped.fails(audited, rows, seed)
        records = [replace(record, row=at) for at, record in enumerate(self.plain.subject.audited.records)]
        order = generator.permutation(len(records))
        members, others = order[:size], order[size : 2 * size]
        if scenario == "repeats":
            members, others = (generator.choice(order[: 6 * size], size * 3 // 2, p=_zipf(6 * size)) for _ in range(2))
        elif scenario == "unequal":
            members, others = order[: 10 * size // 3], order[-size // 3 :]
        elif scenario == "shifted":  # outsiders lean towards long texts and some classes, to a random degree
            rest, evidence = order[size:], self.plain.evidence
            lean = (
                stats.zscore(evidence.lengths[rest])
                + generator.normal(size=evidence.classes.max() + 1)[evidence.classes[rest]]
            )
            others = rest[np.argsort(-generator.uniform(0.2, 2) * lean - generator.gumbel(size=len(rest)))[:size]]
        elif scenario == "people":  # one person's records are alike: of one class, and of like difficulty
            alike = np.lexsort((self.plain.evidence.target.outputs.margin, self.plain.evidence.classes))
            people = np.split(alike, np.unique(generator.integers(1, 9, len(alike)).cumsum().clip(max=len(alike) - 1)))
            drawn = [people[at] for at in generator.permutation(len(people))]
            for number, held in enumerate(drawn):
                for at in held:
                    records[at] = replace(records[at], group=str(number))
            members, others = np.concatenate(drawn[: size // 4]), np.concatenate(drawn[-size // 4 :])
        audited = draw_audit_set(
            [records[at] for at in members], [records[at] for at in others], limit=10_000, seed=seed
        )
        return self.plain.fails(audited, np.array([record.row for record in audited.records]), seed)


def _zipf(count: int) -> np.ndarray:
    weights = np.arange(1, count + 1) ** -0.5
    return weights / weights.sum()


def false_alarms(given: Any) -> None:
    first, second = (given.data / "banking" / name for name in ("holdout.csv", "population.csv"))
    terms = with_derived_files(given.data, given.work) / "derived/banking-terms.csv"
    recipe = {"epochs": 10, "learning_rate": 5e-4, "cache": given.work / "cache"}
    unseen = Unseen.read(trained("banking", given.data, given.work), first, second, BASE, f"terms:{terms}", **recipe)
    for scenario in SCENARIOS:
        row(
            scenario, f"{sum(unseen.fails(scenario, seed, 500) for seed in range(given.splits))} of {given.splits} fail"
        )


def _curve(members: np.ndarray, others: np.ndarray) -> Roc:
    size = len(members)
    return Roc(np.concatenate([members, others]), np.arange(2 * size) < size, np.arange(2 * size))


def wrong_passes(given: Any) -> None:
    """One attack sees the leak, which is the hardest case: every further attack only makes a pass rarer."""
    generator = np.random.default_rng(0)
    leaks = {
        "AUC 0.601": lambda size: generator.normal(stats.norm.ppf(0.601) * 2**0.5, size=size),
        "TPR 5.1%, from a few exposed records": lambda size: (
            generator.normal(size=size) + 9 * (generator.random(size) < 0.041 / 0.99)
        ),
        "TPR 5.1%, from a wider spread": lambda size: (
            generator.normal(size=size) * stats.norm.isf(0.01) / stats.norm.isf(0.051)
        ),
    }
    for name, draw in leaks.items():
        judged = (
            [status(_curve(draw(n), generator.normal(size=n)), Limits(), corrected_tail(1)) for _ in range(1000)]
            for n in (500, 2000, 10_000)
        )
        row(name, *(statuses.count("under") / len(statuses) for statuses in judged))


def coverage(given: Any) -> None:
    generator = np.random.default_rng(0)
    for shift, step in ((0.3, 0.0), (0.3, 0.5), (1.5, 0.0), (1.5, 0.5)):
        edges = np.arange(-9, 11, step or 1e-3)[::-1]  # scores are rounded down to these, which makes ties
        false, true = stats.norm.sf(edges), stats.norm.sf(edges - shift)
        truths = (np.trapezoid(true, false), np.interp(0.01, false, true))
        cells = []
        for size in (100, 1000, 10_000):
            draws = (generator.normal([[shift], [0]], size=(2, size)) for _ in range(1000))
            intervals = [
                (curve.auc(), curve.tpr(0.01))
                for curve in (_curve(*(np.floor(d / step) if step else d)) for d in draws)
            ]
            cells += [
                np.mean([pair[at].low <= truth <= pair[at].high for pair in intervals])
                for at, truth in enumerate(truths)
            ]
        row(f"AUC {truths[0]:.2f}", "ties" if step else "no ties", *cells)


def records_needed(given: Any) -> None:
    """The chance of a pass, for ten attacks whose scores correlate by a half."""
    generator = np.random.default_rng(0)

    def passes(size: int, auc: float) -> bool:
        shared, shift = generator.normal(size=(2, size)), np.array([[stats.norm.ppf(auc) * 2**0.5], [0]])
        scores = ((shared + generator.normal(size=(2, size))) / 2**0.5 + shift for _ in range(10))
        return all(status(_curve(*pair), Limits(), corrected_tail(10)) == "under" for pair in scores)

    for size in (300, 500, 700, 1000, 2000, 5000):
        row(size, *(np.mean([passes(size, auc) for _ in range(100)]) for auc in (0.5, 0.53, 0.56)))


if __name__ == "__main__":
    run_parts(__doc__, false_alarms, wrong_passes, coverage, records_needed, splits=200)
