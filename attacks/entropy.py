"""Modified entropy (Song and Mittal 2021). The attacker sees the probabilities and knows the record's label."""

from ppaudit.api.attack import Attack

_SUMMARY = "Flags records on which the model is both sure and right."
ATTACK = Attack("entropy", _SUMMARY, lambda evidence: -evidence.target.outputs["entropy"], ("entropy",))
