"""Whether the risk rose since an earlier report."""

from ppaudit.api.check import Answer, Check, Measured, does_not_apply, note, warning
from ppaudit.api.subject import Subject
from ppaudit.stats.interval import difference, widening


def run(subject: Subject, results: Measured) -> Answer:
    baseline = subject.data.baseline
    if baseline is None:
        return does_not_apply("No --baseline was given.")
    earlier = {attack.name: attack.judged for attack in baseline.attacks}
    pairs = [(now.name, now.judged, earlier[now.name]) for now in results.attacks if now.name in earlier]
    if not pairs:
        message = "The baseline has no attack in common."
        return does_not_apply(message, note("baseline-unused", message, "Name a full audit."))
    risen = []
    for name, new, old in pairs:
        for figure, after, before in (("AUC", new.auc, old.auc), ("TPR", new.tpr, old.tpr)):
            if after is None or before is None:
                continue
            rise = difference(after, before)
            if rise.value > (rise.value - rise.low) * widening(len(pairs)):
                risen.append(f"{name} {figure} from {before.value:.3f} to {after.value:.3f}")
    if not risen:
        return Answer(f"No figure is significantly above that of {baseline.run.date}.")
    message = f"Risk rose significantly since the baseline of {baseline.run.date}: {'; '.join(risen[:5])}."
    return Answer(message, [warning("risk-rose", message, "Find what changed in the data or the recipe.")])


CHECK = Check(
    "baseline",
    "Compared with an earlier audit",
    "The figures are set beside those of --baseline. It never blocks.",
    run,
)
