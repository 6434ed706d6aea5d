"""From private records to a model that passes by proof.

1. `plan.py` reads and checks everything, turns the policy's limits into a budget, and picks the private provider:
   a linear head on a frozen public encoder, a few weights of a language model, or else a small LoRA by DP-SGD.
2. `candidates.py` runs that one noisy training. It may also distil the result into the user's own architecture,
   which costs no further privacy, and then chooses between the two.
3. `usefulness.py` measures each model on people whom it never saw, and `trials.py` trains further models to that end.

Only the training in step 2 reads the members on the way to what is handed over. All that is measured on them stays
confidential. `commands/protect.py` runs these steps, audits the choice, and enters it in the ledger.
Where that is of too little use, `release/fallback.py` tries a looser guarantee.
"""
