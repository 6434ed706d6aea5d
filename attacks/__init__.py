"""One file an attack, found by listing this folder."""

from ppaudit.api.attack import Attack
from ppaudit.api.threat import ThreatAttack
from ppaudit.runtime.plugins import installed, listed_in


def membership_attacks() -> list[Attack]:
    """Those that need least come first."""
    built_in = sorted(
        listed_in(__name__, Attack), key=lambda attack: ("references" in attack.needs, attack.needs_weights)
    )
    return list(installed("ppaudit.attacks", built_in).values())


def threat_attacks() -> dict[str, ThreatAttack]:
    return installed("ppaudit.threats", listed_in(f"{__name__}.threats", ThreatAttack))
