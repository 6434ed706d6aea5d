"""The one training loop, its recipe, and what is fed to it."""
