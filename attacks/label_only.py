"""The gap attack (Yeom et al. 2018). The attacker sees only the model's answer, and knows the right one."""

from ppaudit.api.attack import Attack

_SUMMARY = "Flags records that the model answers correctly."
ATTACK = Attack("label-only", _SUMMARY, lambda evidence: evidence.target.outputs["correct"], ("correct",))
