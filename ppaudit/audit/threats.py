"""Running the attacks beyond membership, and holding them to their limits."""

import time
from collections.abc import Mapping
from dataclasses import replace

from ppaudit.api.check import Results
from ppaudit.api.subject import Subject
from ppaudit.api.threat import NotApplicable
from ppaudit.attacks import threat_attacks
from ppaudit.formats.report import Skipped, Status, Threat
from ppaudit.runtime.progress import heartbeat, log
from ppaudit.stats.interval import widening


def with_threats(subject: Subject, results: Results, deadline: float | None) -> Results:
    threats, skipped, late, limits = [], list(results.skipped), False, subject.options.limits.threats
    for name, attack in threat_attacks().items():
        limited = any(result in limits for result in attack.results or [name])
        if not (name in subject.options.threats or limited or attack.runs_by_default(subject)):
            continue
        try:
            if late := bool(deadline and time.monotonic() > deadline):
                raise NotApplicable("The time budget ran out.")
            log.info("Running %s.", name)
            with heartbeat(lambda: f"running {name}"):  # noqa: B023
                threats += [_judged(threat, limits) for threat in attack.run(subject)]
        except NotApplicable as reason:
            skipped.append(Skipped(name=name, reason=str(reason)))
    return replace(results, threats=threats, skipped=skipped, out_of_time=results.out_of_time or late)


def _judged(threat: Threat, limits: Mapping[str, float]) -> Threat:
    if threat.name not in limits:
        return threat
    result, ceiling = threat.result, threat.baseline + limits[threat.name]
    low = result.value - (result.value - result.low) * widening(len(limits))
    status: Status = "over" if low > ceiling else "under" if result.high <= ceiling else "unsettled"
    return threat.model_copy(update={"limit": limits[threat.name], "status": status})
