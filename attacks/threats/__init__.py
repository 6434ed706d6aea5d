"""Attacks beyond membership, one file each."""
