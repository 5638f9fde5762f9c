-- The SIMBAD result for each source that has been looked up: the nearest object, if there is one.
CREATE OR REPLACE VIEW literature AS
SELECT survey, name, simbad_id IS NOT NULL AS in_simbad, simbad_id, simbad_type, coalesce(papers, 0) AS papers,
       separation_arcsec, radius_arcsec, looked_up_at
FROM store.simbad;
