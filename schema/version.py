"""The version of the running code."""

import importlib.metadata
from functools import cache
from pathlib import Path

CHECKOUT_DIRECTORY = Path(__file__).resolve().parents[1]


@cache
def get_version() -> str:
    """Return a version that names the git commit, such as `0.1.dev40+g1a2b3c4d5`.

    An editable install's metadata is fixed when it is installed, so a checkout's version is read from git.
    """
    if (CHECKOUT_DIRECTORY / ".git").exists():
        import setuptools_scm  # slow to import

        return str(setuptools_scm.get_version(root=CHECKOUT_DIRECTORY))
    return importlib.metadata.version("oddsky")
