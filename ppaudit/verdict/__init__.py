"""The verdict, from a report's own checks and figures alone, so that `verify` can reach it again.

`limits.py` holds one figure to a limit. `standing.py` says whether a proof counts, and `required.py` which kinds of
attack were tested. `judgement.py` gathers from those the grounds against a pass. Nothing here has words for a reader:
`reports/reasons.py` gives those.

Under a guarantee there are two reports. The confidential one is whole. The public copy is marked `withheld`: it has no
figure that was measured on the records, and one check, "measurements", answers for them all.
"""
