"""Viewer URLs and required acknowledgements of well-known surveys and services."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from oddsky.schema.db.connection import Connection


class Viewer(NamedTuple):
    """A web page for one source. `url_template` may use the fields `ra`, `dec` and `object_id`."""

    label: str
    url_template: str


class SurveyMetadata(NamedTuple):
    """How to recognise a survey's sources, and what to show for them.

    Attributes:
        source_name_pattern: A regular expression, valid in Python and PostgreSQL, for its sources' names.
        keyword: Identifies the survey if it occurs in a survey's name, in any case.
        acknowledgement: The wording that the survey requires in publications.
        viewer: The survey's viewer, if it has one.
    """

    source_name_pattern: str
    keyword: str
    acknowledgement: str
    viewer: Viewer | None = None


SURVEYS = (
    SurveyMetadata(
        r"^G\d\d_Y\d",
        "gama",
        "GAMA is a joint European-Australasian project based around a spectroscopic campaign using the "
        "Anglo-Australian Telescope. The GAMA input catalogue is based on data taken from the Sloan Digital "
        "Sky Survey and the UKIRT Infrared Deep Sky Survey. Complementary imaging of the GAMA regions is "
        "being obtained by a number of independent survey programmes including GALEX MIS, VST KiDS, VISTA "
        "VIKING, WISE, Herschel-ATLAS, GMRT and ASKAP providing UV to radio coverage. GAMA is funded by the "
        "STFC (UK), the ARC (Australia), the AAO, and the participating institutions. The GAMA website is "
        "https://www.gama-survey.org/. Cite Baldry et al. (2018) for DR3, or Driver et al. (2022) for DR4.",
        Viewer("GAMA viewer", "https://www.gama-survey.org/dr3/tools/sov.php?cataid={object_id}"),
    ),
    SurveyMetadata(
        r"^KiDS",
        "kids",
        "Based on observations made with ESO Telescopes at the La Silla Paranal Observatory under programme "
        "IDs 177.A-3016, 177.A-3017, 177.A-3018 and 179.A-2004, and on data products produced by the KiDS "
        "consortium. The KiDS production team acknowledges support from: Deutsche Forschungsgemeinschaft, "
        "ERC, NOVA and NWO-M grants; Target; the University of Padova, and the University Federico II "
        "(Naples). Cite Kuijken et al. (2019).",
        Viewer(
            "KiDS at ESO",
            "https://archive.eso.org/scienceportal/home?data_collection=KIDS&pos={ra},{dec}&r=0.003",
        ),
    ),
    SurveyMetadata(
        r"^\d{4,5}-\d{5}-\d{4}$",
        "sdss",
        "This uses data of the Sloan Digital Sky Survey. https://www.sdss.org has the acknowledgement that "
        "each of its data releases asks for.",
        Viewer(
            "SDSS explorer", "https://skyserver.sdss.org/dr18/VisualTools/explore/summary?ra={ra}&dec={dec}"
        ),
    ),
    SurveyMetadata(
        r"^396\d{14}$",
        "desi",
        "This uses data of the Dark Energy Spectroscopic Instrument. https://data.desi.lbl.gov has the "
        "acknowledgement that it asks for.",
    ),
)
ALL_SKY_VIEWERS = (
    Viewer(
        "SIMBAD",
        "https://simbad.cds.unistra.fr/simbad/sim-coo?Coord={ra}%20{dec}&Radius=5&Radius.unit=arcsec",
    ),
    Viewer("Legacy Surveys", "https://www.legacysurvey.org/viewer?ra={ra}&dec={dec}&zoom=16"),
)
SIMULATION_NOTICE = "Some or all of this data is simulated."
SIMBAD_ACKNOWLEDGEMENT = (
    "This research has made use of the SIMBAD database, operated at CDS, Strasbourg, France."
)
VIZIER_ACKNOWLEDGEMENT = (
    "This research has made use of the VizieR catalogue access tool, CDS, Strasbourg, France."
)
SIMULATED_NAME_PATTERN = "^SIM[_ ]"
VIZIER_ORIGIN_PATTERN = "^(J|B|[IVX]+)/"


def collect_acknowledgements(connection: Connection) -> list[str]:
    """Return the acknowledgements required by the data on the search path of `connection`."""

    def has_rows(from_clause: str, *parameters: str) -> bool:
        query = f"SELECT FROM {from_clause} LIMIT 1"
        return connection.execute(query, parameters or None).fetchone() is not None

    acknowledgements = []
    if has_rows("sources WHERE name ~ %s", SIMULATED_NAME_PATTERN):
        acknowledgements.append(SIMULATION_NOTICE)
    real_sources = "sources WHERE name !~ %s AND (name ~ %s OR survey ~* %s)"
    for survey in SURVEYS:
        keyword_pattern = rf"(^|[^a-z]){survey.keyword}($|[^a-z])"
        if has_rows(real_sources, SIMULATED_NAME_PATTERN, survey.source_name_pattern, keyword_pattern):
            acknowledgements.append(survey.acknowledgement)
    if has_rows("literature"):
        acknowledgements.append(SIMBAD_ACKNOWLEDGEMENT)
    if has_rows("labels WHERE origin ~ %s", VIZIER_ORIGIN_PATTERN):
        acknowledgements.append(VIZIER_ACKNOWLEDGEMENT)
    return acknowledgements


def build_viewer_links(source: Mapping[str, Any]) -> dict[str, str]:
    """Return the URLs of a source in its survey's viewer and in the all-sky viewers, by label.

    Args:
        source: A row of the view `sources`. The result is empty if it has no position.
    """
    if source["ra"] is None:
        return {}
    survey_viewers = [
        survey.viewer
        for survey in SURVEYS
        if survey.viewer
        and (
            re.search(survey.source_name_pattern, source["name"])
            or survey.keyword in source["survey"].lower()
        )
    ]
    fields = {
        "ra": f"{source['ra']:.6f}",
        "dec": f"{source['dec']:.6f}",
        "object_id": quote(source["object_id"] or ""),
    }
    return {
        viewer.label: viewer.url_template.format(**fields) for viewer in (*survey_viewers, *ALL_SKY_VIEWERS)
    }
