"""Clients, rounds and aggregation, and one file a method."""
