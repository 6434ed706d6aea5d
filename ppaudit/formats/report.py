"""The result of an audit: what `report.json` holds. Rates are fractions."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ppaudit.formats.policy import POLICY_FPR, Limits, ReleaseContext, RocLimits, Waiver

Verdict = Literal["pass", "fail", "inconclusive"]
EXIT_STATUS: dict[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 3}
COULD_NOT_AUDIT = 2
ESTIMATE = "estimate"  # the threat that stands in for attacks where there are no non-members
WORST_OFF = "worst-off"  # the threat that measures the risk of unusual records
READ_BACK = "read-back"  # the threat that reads identifiers out of the model
USUAL_RECORDS = 500  # a side, with which a model that doesn't leak mostly passes
REVERSED = "-reversed"  # ends the name of an attack whose scores are read the other way round
Status = Literal["over", "under", "unsettled", "not-judged"]  # against a limit
CheckStatus = Literal["ok", "not-applicable", "waived", "not-run", "blocked", "failed"]
BaseOrigin = Literal["hub", "hub-weights", "declared"]  # why a base counts as public
WITHHELD = "withheld"  # in place of the digest of a file that doesn't ship, and may hold records


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Interval(Part):
    """An estimate and its 95% confidence interval."""

    value: float
    low: float
    high: float


class Figures(Part):
    auc: Interval
    tpr_at_fpr: dict[str, Interval | None]  # null where there are too few non-members

    @property
    def tpr(self) -> Interval | None:
        """At the FPR that the limits are for."""
        return self.tpr_at_fpr.get(f"{POLICY_FPR:g}")


class LowerBounds(Part):
    """Corrected for all that was tried. A fail needs one of them over a limit."""

    auc: float
    tpr: float | None


class Histogram(Part):
    edges: list[float]
    members: list[int]
    non_members: list[int]


class AttackResult(Figures):
    """`auc` and `tpr_at_fpr` are as measured. Where a control calls for it, the verdict rests on `adjusted`."""

    name: str
    summary: str
    status: Status
    needs_weights: bool = False  # sharing only the answers would stop it
    adjusted: Figures | None = None
    corrected: LowerBounds | None = None
    roc: list[tuple[float, float]] = Field(default_factory=list)
    histogram: Histogram | None = None

    @property
    def judged(self) -> Figures:
        return self.adjusted or self


def strongest(results: list[AttackResult]) -> AttackResult:
    """The one that finds most members at the policy's FPR, among those that weigh most in the verdict."""

    def strength(result: AttackResult) -> tuple[bool, bool, float]:
        # Where all are near chance, the rates are noise and the area says more.
        found = (result.judged.tpr.value if result.judged.tpr else 0) + result.judged.auc.value / 4
        return result.status == "over", result.status != "not-judged", found

    return max(results, key=strength)


class Measurement(Part):
    setting: str
    result: Interval
    baseline: float


class Threat(Part):
    """`baseline` is what an attacker gets without the model. A limit is on the excess over it."""

    name: str
    metric: str
    meaning: str = ""  # of a high result, in plain words
    shows_leak: bool = True  # False where it shows a way to abuse the model instead
    result: Interval
    baseline: float
    baseline_high: float | None = None  # the upper end of its interval, where it is measured on other records
    best_of: int = 1  # so many attempts were made, and this result is the strongest
    details: list[Measurement] = Field(default_factory=list)
    limit: float | None = None
    status: Status = "not-judged"


class Skipped(Part):
    name: str
    reason: str


class Finding(Part):
    """A high one fails the model, unless it is waived."""

    id: str
    severity: Literal["high", "medium", "low"]
    message: str
    remedy: str
    blocks_pass: bool = False
    waiver: Waiver | None = None
    files: list[str] = Field(default_factory=list)  # of the model folder; a name that ends in a slash is a whole folder


class CheckResult(Part):
    """A pass needs every check to be ok, not applicable or waived."""

    id: str
    label: str = ""  # in plain words
    status: CheckStatus
    message: str


class Control(Part):
    name: str
    summary: str
    auc: Interval
    shifted: bool


class Subgroup(Figures):
    name: str
    members: int
    non_members: int
    attack: str
    status: Status = "not-judged"


class Breakdown(Part):
    by: str
    groups: list[Subgroup]
    left_out: int = 0  # groups too small to show


class People(Part):
    """The audit of whether a person, with all of their records, was in training."""

    verdict: Verdict
    reason: str
    members: int
    non_members: int
    attacks: list[AttackResult]


class Identification(Part):
    """The accuracy of the probe of Youssef et al. 2023, on up to 100 members and 100 negatives."""

    negatives: Literal["swapped", "non-members"]
    accuracy: Interval
    with_twins_split: Interval | None = None


class Noise(Part):
    """How far a head lies from the mean of heads made again from the members, over how far those do."""

    ratio: float
    status: Literal["as-claimed", "less", "more"]


class Privacy(Part):
    """A claim of differential privacy, beside what the attacks prove."""

    claimed_epsilon: float | None
    recomputed_epsilon: float | None
    delta: float
    unit: str
    lower_bound: float
    lower_bound_from: str
    mu_lower_bound: float | None = None  # from canaries, for Gaussian noise
    noise: Noise | None = None

    def highest_tpr(self, fpr: float) -> float:
        """What the claim allows any attack (Kairouz et al. 2015)."""
        factor = math.exp(min(700 if self.claimed_epsilon is None else self.claimed_epsilon, 700))
        return min(factor * fpr + self.delta, 1 - (1 - self.delta - fpr) / factor, 1.0)


class Bound(Part):
    """The most that a guarantee allows any attack."""

    auc: float
    tpr: float  # at 1% FPR
    mu: float | None  # of the lowest Gaussian curve above it
    roc: list[tuple[float, float]]

    def is_under(self, limits: RocLimits) -> bool:
        return self.auc <= limits.auc and self.tpr <= limits.tpr


class Proof(Bound):
    unit: str
    person: Bound | None = None  # for all of one person's records, where people are audited
    from_outside: bool = False  # declared or a plugin's, so that it counts only where the policy trusts it
    rests_on: list[str]

    def within(self, limits: Limits, *, people: bool = True) -> bool:
        for_people = not people or self.person is None or self.person.is_under(limits.person or limits)
        return for_people and self.is_under(limits) and self.is_under(limits.subgroup or limits)


class Way(Part):
    """One way of sharing, as `protect` weighed it. A proved risk is the most possible, and a measured one the least."""

    name: str
    kind: Literal["original", "candidate", "baseline", "looser"]
    utility: Interval
    auc: float | None
    tpr: float | None
    verdict: Verdict | None = None
    epsilon: float | None = None  # of a guarantee that is too loose for a proof, so that the risk is a measured one


class Recall(Part):
    """The share of one class, or one type of entity, that each model finds."""

    name: str
    count: int  # in the records that it was measured on
    protected: float
    original: float | None = None
    floor: float | None = None  # the policy's


class Releases(Part):
    """What the ledger has left for the worst-off of these people, with this model counted."""

    planned: int
    earlier: int
    spent: float  # as a share of what the limits allow
    left: int  # further models like this one


class Protection(Part):
    chosen: str
    choice: str  # how it was made
    metric: str
    measured_on: str
    ways: list[Way]
    left_out: list[Skipped] = Field(default_factory=list)
    recalls: list[Recall] = Field(default_factory=list)
    releases: Releases | None = None

    def way(self, name: str) -> Way | None:
        return next((way for way in self.ways if way.name == name), None)


class Hardening(Part):
    min_records: int
    verdict_before: Verdict | None = None
    utility_before: dict[str, float] = Field(default_factory=dict)
    attacks_before: dict[str, Figures] = Field(default_factory=dict)


class InputFile(Part):
    role: str
    columns: dict[str, str]  # by what each was read as
    encoding: str | None
    separator: str | None
    rows: int
    blank: int  # rows that were skipped for having no text
    unlabelled: int  # or no agreed label
    repeating_ids: str | None = None  # a column that may name people, where none plainly does
    unmatched: tuple[int, int] | None = None  # rows whose id the file of labels lacks, and its ids that this one lacks


class Data(Part):
    members_file: str
    non_members_file: str | None
    members_given: int
    non_members_given: int
    audited_a_side: int
    repeats: int
    overlap_exact: int
    overlap_near: int
    people_in_both: int
    not_swappable: int
    background: int
    max_length: int
    max_length_source: str
    truncated: int
    stride: int | None = None
    reading: str | None = None  # of a causal model's records


class References(Part):
    count: int
    provider: str
    recipe: dict[str, Any]
    source: str
    trials: int
    member_distance: float
    non_member_distance: float | None
    tolerance: float
    matched: bool


class Run(Part):
    """What is needed to repeat the audit."""

    model: str | None = None  # as it was named
    date: str
    device: str
    versions: dict[str, str]
    options: dict[str, Any]
    input_digests: dict[str, str] = Field(default_factory=dict)  # only in reports of release 0.1


class EarlierScans(Part):
    """Other scans of the same file of members, as far as the cache knows. Each was a further chance of a lucky pass."""

    count: int
    passed: int


class Exposed(Part):
    row: int
    text: str


class Report(Part):
    """One audit. `verdict` follows from `checks`, `findings` and the figures, and `exit_status` from `verdict`."""

    schema_version: Literal[1] = 1
    name: str
    task: str
    base: str | None = None
    base_origin: BaseOrigin | None = None
    base_digest: str | None = None
    access: Literal["weights", "api"]
    verdict: Verdict
    basis: Literal["attacks", "proof"] = "attacks"
    headline: str
    reasons: list[str]
    next_steps: list[str]
    provisional: bool = False  # reference models were still to come
    confidential: bool = False
    withheld: bool = False  # all that was measured on the records is in the confidential report, and not in this one
    limits: Limits
    release: ReleaseContext = Field(default_factory=ReleaseContext)
    earlier_scans: EarlierScans | None = None
    checks: list[CheckResult] = Field(default_factory=list)  # release 0.1 listed none
    utility: dict[str, float] = Field(default_factory=dict)
    utility_intervals: dict[str, Interval] = Field(default_factory=dict)
    utility_baseline: dict[str, float] = Field(default_factory=dict)
    utility_on: str = "non-members"
    attacks: list[AttackResult] = Field(default_factory=list)
    strongest: str | None = None
    adjustment: str | None = None  # how the attacks' `adjusted` figures came about
    threats: list[Threat] = Field(default_factory=list)
    skipped: list[Skipped] = Field(default_factory=list)
    findings: list[Finding] = Field(default_factory=list)
    controls: list[Control] = Field(default_factory=list)
    breakdowns: list[Breakdown] = Field(default_factory=list)
    people: People | None = None
    identification: Identification | None = None
    privacy: Privacy | None = None
    proof: Proof | None = None
    protection: Protection | None = None  # where `protect` made the model, and only in the confidential report
    has_loose_guarantee: bool = False  # `protect` made it, with too little noise for a proof
    hardening: Hardening | None = None
    inputs: list[InputFile] = Field(default_factory=list)
    data: Data | None = None
    references: References | None = None
    exposed: list[Exposed] = Field(default_factory=list)  # only with --show-text
    files: dict[str, str] = Field(default_factory=dict)  # the SHA-256 of every file that would ship
    run: Run

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]

    def threats_named(self, names: Sequence[str]) -> list[Threat]:
        """A name also stands for its results of each kind, as `read-back` does for `read-back/phone`."""
        return [threat for threat in self.threats if threat.name in names or threat.name.partition("/")[0] in names]

    def attack(self, name: str | None) -> AttackResult | None:
        return next((attack for attack in self.attacks if attack.name == name), None)


class Difference(Part):
    """A model minus the first one, on the same records."""

    name: str
    utility: Interval
    auc: Interval | None


class Comparison(Part):
    schema_version: Literal[1] = 1
    verdict: Verdict
    recommended: str | None
    recommendation: str
    metric: str
    pareto_front: list[str]
    differences: list[Difference]
    models: list[Report]
    protection: Protection | None = None

    @property
    def confidential(self) -> bool:
        return any(model.confidential for model in self.models)

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]
