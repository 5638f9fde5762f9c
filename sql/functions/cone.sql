-- Sources of every survey within a radius of a position in degrees, nearest first.
CREATE OR REPLACE FUNCTION cone(
    ra double precision, "dec" double precision, radius_arcsec double precision
)
RETURNS TABLE (
    survey text, name text, separation_arcsec double precision,
    ra double precision, "dec" double precision, z double precision
)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT survey, name, separation_arcsec, source.ra, source.dec, z
    FROM cone_ranges(cone.ra, cone.dec, radius_arcsec)
    JOIN sources AS source ON floor(source.dec * 60) = zone AND source.ra >= ra_from AND source.ra < ra_to,
    LATERAL (SELECT separation_arcsec(source.ra, source.dec, cone.ra, cone.dec)) AS distance (separation_arcsec)
    WHERE separation_arcsec <= radius_arcsec
    ORDER BY separation_arcsec, survey, name;
END;
