"""The description, unit and UCD of each published column. A name has one meaning everywhere."""

from dataclasses import dataclass

from oddsky.schema.spectral_lines import MEASURED_LINES


@dataclass(frozen=True)
class Column:
    """A published column's metadata.

    Attributes:
        description: The user documentation.
        unit: The unit in astropy's notation, if the column has one.
        ucd: The IVOA Unified Content Descriptor.
    """

    description: str
    unit: str | None = None
    ucd: str | None = None

    def to_dict(self) -> dict[str, str]:
        """Return the attributes that are set, by name."""
        return {key: value for key, value in vars(self).items() if value}

    def __str__(self) -> str:
        unit = f" [{self.unit}]" if self.unit else ""
        ucd = f" ({self.ucd})" if self.ucd else ""
        return self.description + unit + ucd


SOURCE_COLUMNS = {
    "survey": Column("Survey: a set of sources that are ranked together", ucd="meta.dataset"),
    "archive_version": Column("The archive's data release, such as GAMA DR3, if known", ucd="meta.version"),
    "has_imaging": Column("Whether the survey has photometry or cutouts", ucd="meta.code"),
    "name": Column("Name of the source within its survey", ucd="meta.id;meta.main"),
    "object_id": Column("Observed object; the same for repeat observations", ucd="meta.id"),
    "ra": Column("Right ascension, ICRS", "deg", "pos.eq.ra;meta.main"),
    "dec": Column("Declination, ICRS", "deg", "pos.eq.dec;meta.main"),
    "z": Column("Redshift: a user's correction if there is one, else the survey's", ucd="src.redshift"),
    "survey_z": Column("Redshift as it was ingested", ucd="src.redshift"),
    "z_is_photometric": Column("Whether z is a photometric estimate", ucd="meta.code"),
    "z_quality": Column("The survey's quality code for z: GAMA NQ, SDSS ZWARNING", ucd="meta.code.qual"),
    "z_is_reliable": Column("Whether z is reliable, by the survey's quality code", ucd="meta.code.qual"),
    "snr": Column("Spectrum's S/N: the survey's value, or else the median per pixel", ucd="stat.snr"),
    "is_best": Column("Whether this is the survey's best spectrum of its object", ucd="meta.code"),
    "classification": Column("Class given in the ingested file", ucd="src.class"),
    "field": Column("Field, plate or tile of the observation", ucd="meta.id;obs.field"),
    "fibre": Column("Fibre number", ucd="meta.id;instr"),
    "mask_bits": Column("The survey's image mask at the source: KiDS MASK", ucd="meta.code"),
    "has_spectrum": Column("Whether the source is in spectra", ucd="meta.code"),
    "has_photometry": Column("Whether the source is in photometry", ucd="meta.code"),
    "has_cutout": Column("Whether the source is in cutouts", ucd="meta.code"),
}

DATA_COLUMNS = {
    "wavelength": Column("Observed wavelength of each pixel", "Angstrom", "em.wl"),
    "flux": Column("Flux per unit wavelength, in flux_unit", ucd="phot.flux.density;em.wl"),
    "error": Column("1-sigma error of the flux or pixels", ucd="stat.error"),
    "medium": Column("Medium of the wavelengths: air, vacuum, or NULL if unstated", ucd="meta.code"),
    "flux_unit": Column("Unit of the flux or pixels, or NULL if unstated", ucd="meta.unit"),
    "error_is_estimated": Column(
        "Whether errors were estimated from the scatter of the flux", ucd="meta.code"
    ),
    "bands": Column("Band of each element of the magnitude arrays", ucd="instr.bandpass"),
    "mag": Column("Magnitude in each band: KiDS MAG_GAAP", "mag", "phot.mag"),
    "mag_error": Column("1-sigma error of mag", "mag", "stat.error;phot.mag"),
    "aperture_mag": Column(
        "Fixed-aperture magnitude, extinction not removed: KiDS MAG_GAAP_1p0", "mag", "phot.mag"
    ),
    "aperture_mag_error": Column("1-sigma error of aperture_mag", "mag", "stat.error;phot.mag"),
    "extinction": Column("Galactic extinction in each band", "mag", "phys.absorption.gal"),
    "mag_u": Column("The u-band element of mag", "mag", "phot.mag;em.opt.U"),
    "mag_g": Column("The g-band element of mag", "mag", "phot.mag;em.opt.B"),
    "mag_r": Column("The r-band element of mag", "mag", "phot.mag;em.opt.R"),
    "mag_i": Column("The i-band element of mag", "mag", "phot.mag;em.opt.I"),
    "pixels": Column("Pixel values, [y][x]; NaN beyond the image's edge", ucd="phot.count;obs.image"),
    "x": Column("Column of the source in the cutout, from 0", "pix", "pos.cartesian.x"),
    "y": Column("Row of the source in the cutout, from 0", "pix", "pos.cartesian.y"),
    "pixel_scale": Column("Side of a pixel on the sky", "arcsec", "instr.scale"),
    "cd_arcsec": Column(
        "Matrix from (x, y) pixel offsets to (east, north) offsets", "arcsec", "pos.wcs.cdmatrix"
    ),
    "band": Column("Band of the image, or NULL if unstated", ucd="instr.bandpass"),
    "psf_fwhm": Column("FWHM of the image's PSF, or NULL if unknown", "arcsec", "instr.obsty.seeing"),
    "psf_beta": Column("Moffat index of the PSF, or NULL if unknown", ucd="instr.det.psf"),
    "psf_origin": Column("Origin of the PSF: given, header or stars", ucd="meta.code"),
    "checksum": Column("SHA-256 of the data", ucd="meta.checksum"),
    "origin": Column("File, query or catalogue from which the data was first ingested", ucd="meta.ref"),
    "ingested_at": Column("When the data was stored", ucd="time.processing"),
}

RUN_COLUMNS = {
    "run_id": Column("Identifier of the detector run", ucd="meta.id"),
    "detector": Column("Name of the detector", ucd="meta.id;meta.software"),
    "modality": Column("Data type: spectrum, photometry or image", ucd="meta.code"),
    "sample": Column("Named selection of sources", ucd="meta.id"),
    "predicate": Column("The sample's SQL condition on sources", ucd="meta.note"),
    "preset": Column("Named settings: default or paper, followed by + and any changes", ucd="meta.id"),
    "settings": Column("Every setting that the run used", ucd="meta.note"),
    "seed": Column("Random seed", ucd="meta.number"),
    "code_version": Column("Version of oddsky", ucd="meta.version"),
    "input_digest": Column("SHA-256 of the sample's sources and data", ucd="meta.checksum"),
    "model_checksum": Column("SHA-256 of the stored model", ucd="meta.checksum"),
    "two_sigma_score": Column("Mean score plus two standard deviations", ucd="stat.value"),
    "is_beside_headline": Column(
        "Whether this is its detector's current run in the headline's sample and preset", ucd="meta.code"
    ),
    "ranked": Column("Number of sources ranked", ucd="meta.number"),
    "dimensions": Column("Length of the run's vectors, if it has any", ucd="meta.number"),
    "started_at": Column("When the run started", ucd="time.start"),
    "finished_at": Column("When the run finished", ucd="time.end"),
    "is_current": Column(
        "Whether this is the latest run of its detector, survey, sample and preset", ucd="meta.code"
    ),
    "is_stale": Column("Whether the survey's data or overrides have changed since the run", ucd="meta.code"),
    "screen_checksum": Column("SHA-256 of the stored screening model", ucd="meta.checksum"),
    "is_headline": Column("Whether the views outliers and excluded use this run", ucd="meta.code"),
}

RESULT_COLUMNS = {
    "score": Column("Anomaly score, on the detector's scale; higher is more anomalous", ucd="stat.value"),
    "rank": Column("Rank by score; 1 is the most anomalous, and ties are broken by name", ucd="stat.rank"),
    "percentile": Column("Percentage of the other sources that have a lower score", "%", "stat.rank"),
    "reason": Column("Explanation of the anomaly, the flag or the exclusion", ucd="meta.note"),
    "space": Column("Latent space, named after its detector", ucd="meta.id"),
    "embedding": Column("The source's vector in the latent space", ucd="stat.param"),
    "position": Column("Index of the feature in the detector's input, from 0", ucd="meta.number"),
    "feature": Column("Rest wavelength, magnitude, colour or ratio", ucd="meta.id"),
    "importance": Column("Fraction of the total impurity decrease due to the feature", ucd="stat.weight"),
    "neighbour": Column("Name of a similar source", ucd="meta.id.assoc"),
    "separation": Column("Euclidean distance in the latent space", ucd="stat.value"),
    "separation_arcsec": Column("Angular separation on the sky", "arcsec", "pos.angDistance"),
    "is_two_sigma": Column(
        "Whether the score is over two standard deviations above the mean", ucd="meta.code"
    ),
    "map_x": Column("First coordinate on the t-SNE map", ucd="pos.cartesian.x"),
    "map_y": Column("Second coordinate on the t-SNE map", ucd="pos.cartesian.y"),
}

STRUCTURE_COLUMNS = {
    "profile": Column("Fitted profile: exponential, sersic or bulge_disk", ucd="meta.code"),
    "radius": Column("Semi-major half-light radius; with a bulge, the disc's", "arcsec", "phys.angSize"),
    "axis_ratio": Column("Minor over major axis; with a bulge, the disc's", ucd="phys.size.axisRatio"),
    "position_angle": Column("Direction of the major axis, east of north", "deg", "pos.posAng"),
    "sersic_index": Column("Sersic index; with a bulge, the bulge's", ucd="src.morph.param"),
    "bulge_fraction": Column("Fraction of the total flux that is in the bulge", ucd="src.morph.param"),
    "bulge_radius": Column("The bulge's semi-major half-light radius", "arcsec", "phys.angSize"),
    "residual_mad": Column("Robust scatter of the residual, in units of the noise", ucd="stat.fit.residual"),
    "residual_skewness": Column("Skewness of the residual", ucd="stat.fit.residual"),
}

COMBINED_COLUMNS = {
    "counterpart_survey": Column("Survey that was searched for the counterpart", ucd="meta.dataset"),
    "counterpart": Column("Name of the same galaxy in a survey of photometry or images", ucd="meta.id.cross"),
    "is_source": Column("Whether the object is in sources; if not, it is in bystanders", ucd="meta.code"),
    "status": Column(
        "Match status: matched, bystander, ambiguous, none found or no coverage", ucd="meta.code.status"
    ),
    "joint_rank": Column("Rank by the product of rank / ranked over the agreeing detectors", ucd="stat.rank"),
    "detectors": Column(
        "Detectors that rank the galaxy at or above the percentile", ucd="meta.id;meta.software"
    ),
    "modalities": Column("Modality of each of the agreeing detectors", ucd="meta.code"),
    "percentiles": Column("The galaxy's percentile in each of the agreeing detectors", "%", "stat.rank"),
    "found_together": Column(
        "Number of galaxies that all of the agreeing detectors selected", ucd="meta.number"
    ),
    "expected_by_chance": Column(
        "Expected found_together if the detectors were independent", ucd="stat.value"
    ),
    "by_photometry": Column(
        "Whether the photometry_urf score is over two sigma above the mean", ucd="meta.code"
    ),
    "by_image": Column("Whether the image_dca score is over two sigma above the mean", ucd="meta.code"),
    "by_both": Column("Whether by_photometry and by_image are both true", ucd="meta.code"),
}


QUALITY_COLUMNS = {
    "flag": Column("Type of data quality problem", ucd="meta.code.qual"),
    "value": Column("Measured value that raised the flag, as described in reason", ucd="stat.value"),
    "excludes": Column(
        "Whether the flag excludes the source from rankings; if not, it masks pixels", ucd="meta.code"
    ),
    "masked": Column("Masked pixel ranges, as start and stop indices from 0", ucd="meta.code"),
    "is_users": Column("Whether a user raised the flag", ucd="meta.code"),
    "is_raised": Column(
        "True if the user raises the flag, and false if the user overrules it", ucd="meta.code"
    ),
    "note": Column("The user's note", ucd="meta.note"),
    "noted_at": Column("When the user recorded the entry", ucd="time.processing"),
    "oddity": Column("Type of simulated anomaly", ucd="src.class"),
    "snr_from": Column("Lower S/N limit of the sources used for injection", ucd="stat.snr;stat.min"),
    "snr_to": Column("Upper S/N limit of the sources used for injection", ucd="stat.snr;stat.max"),
    "planted": Column("Number of injected anomalies", ucd="meta.number"),
    "recovered": Column(
        "Number of injected anomalies that score within the run's top_percent", ucd="meta.number"
    ),
    "top_percent": Column("Top percentage of the ranking that counts as recovered", "%", "stat.rank"),
    "seed_spearman": Column(
        "Spearman's rho between this run and a run with another seed", ucd="stat.correlation"
    ),
    "seed_overlap": Column(
        "Fraction of the top sources that are also top with another seed", ucd="stat.value"
    ),
}

EXTERNAL_COLUMNS = {
    "request": Column("URL and query, or file path", ucd="meta.ref"),
    "row_count": Column("Number of rows", ucd="meta.number"),
    "label": Column("Label from an external catalogue", ucd="src.class"),
    "in_top_percent": Column("Number of the labelled sources in the run's top 1%", ucd="meta.number"),
    "over_two_sigma": Column(
        "Number of the labelled sources over two sigma above the mean score", ucd="meta.number"
    ),
    "median_percentile": Column("Median percentile of the labelled sources", "%", "stat.rank;stat.median"),
    "in_simbad": Column("Whether SIMBAD has an object within radius_arcsec", ucd="meta.code"),
    "simbad_id": Column("SIMBAD's main name for the nearest object", ucd="meta.id.cross"),
    "simbad_type": Column("SIMBAD's type for the nearest object", ucd="src.class"),
    "papers": Column("Number of papers that SIMBAD lists for the object", ucd="meta.number"),
    "radius_arcsec": Column("Search radius", "arcsec", "pos.angDistance"),
    "looked_up_at": Column("When SIMBAD was queried", ucd="time.processing"),
    "verdict": Column("Verdict: interesting, ordinary or artefact", ucd="meta.code.qual"),
    "author": Column("Author of the verdict", ucd="meta.bib.author"),
    "tag": Column("The author's short classification of the source", ucd="src.class"),
    "original_name": Column("Name of the object before it was replaced", ucd="meta.id"),
    "corrected_z": Column("A user's correction of the redshift, if any", ucd="src.redshift"),
    "replaced_at": Column("When the name was reassigned to another object", ucd="time.processing"),
    "verdict_id": Column("Identifier of the verdict, which increases with time", ucd="meta.record"),
}

RELEASE_COLUMNS = {
    "content": Column("The model's arrays, in NumPy's .npz format", ucd="stat.param;meta.modelled"),
    "release": Column("Name of the release, and of its schema", ucd="meta.id;meta.dataset"),
    "title": Column("Title of the release", ucd="meta.title"),
    "created_at": Column("When the release was created", ucd="time.creation"),
    "surveys": Column("Surveys in the release", ucd="meta.dataset"),
    "doi": Column("DOI of the release, if it has one", ucd="meta.ref.doi"),
    "manifest": Column("Provenance of the release, and each column's checksum", ucd="meta.note"),
    "change": Column("Type of change", ucd="meta.code"),
    "subject": Column("The modality, flag, run or setting that changed", ucd="meta.id"),
    "before": Column("Value in the older release", ucd="meta.note"),
    "after": Column("Value in the newer release", ucd="meta.note"),
}

LINE_FLUX_UNIT = "in the spectrum's flux_unit times angstroms"


def _build_emission_line_columns() -> dict[str, Column]:
    columns = {}
    for prefix, line in MEASURED_LINES.items():
        label = f"{line.label} {line.wavelength:.0f}"
        columns[f"{prefix}_flux"] = Column(f"Flux of {label}, {LINE_FLUX_UNIT}", ucd="phot.flux;spect.line")
        columns[f"{prefix}_error"] = Column(
            f"1-sigma error of the flux of {label}", ucd="stat.error;spect.line"
        )
        columns[f"{prefix}_ew"] = Column(
            f"Rest equivalent width of {label}; emission is positive", "Angstrom", "spect.line.eqWidth"
        )
    return columns


LINE_MEASUREMENT_COLUMNS = _build_emission_line_columns() | {
    "line_fwhm": Column(
        "FWHM of the narrow lines, including instrumental broadening", "km / s", "spect.line.width"
    ),
    "peak_separation": Column(
        "Velocity separation of the two peaks, if the lines are double", "km / s", "phys.veloc"
    ),
    "double_snr": Column("Significance of a double-peaked fit over a single-peaked fit", ucd="stat.snr"),
    "broad_h_alpha_flux": Column(
        f"Flux of broad H-alpha, if any, {LINE_FLUX_UNIT}", ucd="phot.flux;spect.line"
    ),
    "broad_fwhm": Column("FWHM of broad Balmer lines, if any, accurate to 25%", "km / s", "spect.line.width"),
    "broad_snr": Column("Significance of broad Balmer lines", ucd="stat.snr"),
    "h_delta_a": Column("Lick index H-delta A; absorption is positive", "Angstrom", "spect.index"),
    "h_delta_a_error": Column("1-sigma error of h_delta_a", "Angstrom", "stat.error;spect.index"),
    "d4000": Column("The narrow 4000 A break of Balogh et al. (1999)", ucd="spect.index"),
    "d4000_error": Column("1-sigma error of d4000", ucd="stat.error;spect.index"),
    "log_nii_h_alpha": Column("Log of [N II] 6583 over H-alpha", ucd="spect.line.intensity;arith.ratio"),
    "log_oiii_h_beta": Column("Log of [O III] 5007 over H-beta", ucd="spect.line.intensity;arith.ratio"),
    "bpt_class": Column("BPT class: star-forming, composite or AGN", ucd="src.class"),
    "group_name": Column("Group of anomalous spectra, as defined by Formsma (2020)", ucd="src.class"),
}

COLUMNS = (
    SOURCE_COLUMNS
    | DATA_COLUMNS
    | RUN_COLUMNS
    | RESULT_COLUMNS
    | STRUCTURE_COLUMNS
    | COMBINED_COLUMNS
    | QUALITY_COLUMNS
    | EXTERNAL_COLUMNS
    | RELEASE_COLUMNS
    | LINE_MEASUREMENT_COLUMNS
)
