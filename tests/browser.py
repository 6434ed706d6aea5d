"""A page in headless Chromium."""

import os
import shutil
import subprocess

import pytest

_QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync"
)


def dom_of(page):
    """After its scripts have run, in a narrow window."""
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("Chromium isn't installed")
    page = page.resolve()
    command = [browser, *_QUIET.split(), f"--user-data-dir={page.parent / 'profile'}", "--window-size=500,900"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    return subprocess.run([*command, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120).stdout
