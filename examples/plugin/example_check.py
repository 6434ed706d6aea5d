"""A check: one more condition of a pass, with its own words for the report."""

from ppaudit import Answer, Check

FEWEST_MEMBERS = 100


def run(subject, results):
    if len(subject.members) < FEWEST_MEMBERS:
        return Answer.blocked("small-cohort", "The model learned from a very small cohort.", "Train on more records.")
    return Answer(f"It learned from at least {FEWEST_MEMBERS} records.")


CHECK = Check("cohort", "It learned from enough records", "The house rule on small cohorts holds.", run)
