"""The interfaces: what is audited, and what an attack, a signal, a provider and a check are."""
