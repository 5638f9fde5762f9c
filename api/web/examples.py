"""Example queries for the SQL page and for TAP clients, by title."""

SQL_EXAMPLES = {
    "Top-ranked sources": """SELECT survey, modality, rank, name, z, reason
FROM outliers WHERE rank <= 10 ORDER BY survey, modality, rank""",
    "Neighbours of the top spectrum": """SELECT nearest.*
FROM outliers, neighbours(name, k => 10, filter => 'snr > 5', survey => survey) AS nearest
WHERE modality = 'spectrum' AND rank = 1""",
    "Found by several detectors": "SELECT joint_rank, name, detectors FROM agreement ORDER BY joint_rank",
    "Excluded sources by flag": """SELECT survey, flag, count(*) AS sources
FROM flags WHERE excludes GROUP BY survey, flag ORDER BY sources DESC""",
    "Not in SIMBAD": """SELECT rank, name, reason
FROM outliers JOIN literature USING (survey, name) WHERE NOT in_simbad ORDER BY rank""",
}
ADQL_EXAMPLES = {
    "Top-ranked spectra": "SELECT TOP 100 * FROM live.outliers WHERE modality = 'spectrum' ORDER BY rank",
    "Cone search": """SELECT survey, name, ra, dec, z FROM live.sources
WHERE CONTAINS(POINT('ICRS', ra, dec), CIRCLE('ICRS', 180.0, -0.5, 0.05)) = 1""",
    "Neighbours of the top three sources": """SELECT n.name, n.neighbour, n.separation
FROM live.outliers AS o JOIN live.neighbours AS n ON n.survey = o.survey AND n.name = o.name
WHERE o.rank <= 3 AND n."space" = 'spectrum_residual' AND n.rank <= 5""",
}
