"""Base URLs of the archives. An environment variable overrides each default."""

import os

DEFAULT_URLS = {
    "ODDSKY_GAMA_URL": "https://www.gama-survey.org",
    "ODDSKY_KIDS_TAP_URL": "https://archive.eso.org/tap_cat",
    "ODDSKY_KIDS_OBSCORE_URL": "https://archive.eso.org/tap_obs",
    "ODDSKY_KIDS_TILES_URL": "http://ds.astro.rug.astro-wise.org:8000",
    "ODDSKY_VIZIER_TAP_URL": "https://tapvizier.cds.unistra.fr/TAPVizieR/tap",
    "ODDSKY_SIMBAD_TAP_URL": "https://simbad.cds.unistra.fr/simbad/sim-tap",
}


def get_service_url(service: str) -> str:
    """Return the base URL of `service`, such as "GAMA" or "KIDS_TAP", without a trailing slash."""
    variable = f"ODDSKY_{service}_URL"
    return (os.environ.get(variable) or DEFAULT_URLS[variable]).rstrip("/")
