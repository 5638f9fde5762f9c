-- One survey's sources and bystanders within a radius of a position in degrees.
CREATE OR REPLACE FUNCTION catalogued_objects(
    survey text, ra double precision, "dec" double precision, radius_arcsec double precision
)
RETURNS TABLE (
    name text, is_source boolean, separation_arcsec double precision, ra double precision, "dec" double precision
)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT candidate.name, candidate.is_source, angle, candidate.ra, candidate.dec
    FROM cone_ranges(catalogued_objects.ra, catalogued_objects.dec, radius_arcsec),
    -- OFFSET 0 keeps each search on the index of declination and RA.
    LATERAL (
        (SELECT source.survey, source.name, true AS is_source, source.ra, source.dec FROM sources AS source
         WHERE floor(source.dec * 60) = zone AND source.ra >= ra_from AND source.ra < ra_to OFFSET 0)
        UNION ALL
        (SELECT bystander.survey, bystander.name, false, bystander.ra, bystander.dec FROM bystanders AS bystander
         WHERE floor(bystander.dec * 60) = zone AND bystander.ra >= ra_from AND bystander.ra < ra_to OFFSET 0)
    ) AS candidate,
    LATERAL (
        SELECT separation_arcsec(candidate.ra, candidate.dec, catalogued_objects.ra, catalogued_objects.dec)
    ) AS distance (angle)
    WHERE candidate.survey = catalogued_objects.survey AND angle <= radius_arcsec;
END;
