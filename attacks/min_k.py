"""Min-k% (Shi et al. 2024). The attacker sees token probabilities. An unseen text has a few very unlikely tokens."""

from ppaudit.api.attack import Attack

_SUMMARY = "Flags texts whose least likely fifth of tokens is still likely."
ATTACK = Attack("min-k", _SUMMARY, lambda evidence: evidence.target.outputs["least_likely"], ("least_likely",))
