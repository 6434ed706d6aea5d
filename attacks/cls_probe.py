"""A probe on the last layer (Youssef et al. 2023). The attacker has the weights, and knows some members already."""

from ppaudit.api.attack import Attack

ATTACK = Attack(
    "cls-probe",
    "Learns from known members how they look inside the model.",
    lambda evidence: evidence.out_of_fold(evidence.target.outputs.embedding),
    ("weights",),
    learns_direction=True,
)
