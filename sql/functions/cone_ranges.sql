-- The declination zones, one arcminute high, and the RA ranges in them that cover a cone.
CREATE OR REPLACE FUNCTION cone_ranges(
    ra double precision, "dec" double precision, radius_arcsec double precision
)
RETURNS TABLE (zone double precision, ra_from double precision, ra_to double precision)
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE ROWS 3
AS $$
DECLARE
    -- In degrees, and slightly wider than the cone, so that rounding loses no source on its boundary.
    radius constant double precision := least(radius_arcsec / 3600, 180) + 1e-9;
    half_width double precision;
BEGIN
    IF NOT (abs(ra) <= 360 AND abs("dec") <= 90 AND radius_arcsec BETWEEN 0 AND 'Infinity') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('RA %s, Dec %s, radius %s is not a cone.', ra, "dec", radius_arcsec),
            HINT = 'Give RA and Dec in degrees, and a radius of 0 or more in arcseconds.';
    END IF;
    -- A cone that contains a pole spans every RA.
    half_width := CASE WHEN abs("dec") + radius >= 90 THEN 180
                       ELSE asind(least(sind(radius) / cosd("dec"), 1)) END;
    -- Copies of the range offset by 360 degrees cover a cone that crosses RA 0.
    RETURN QUERY
    SELECT zone_index::double precision, ra_offset + ra - half_width, ra_offset + ra + half_width
    FROM generate_series(floor(("dec" - radius) * 60)::int, floor(("dec" + radius) * 60)::int) AS zone_index,
         generate_series(-360, 720, 360) AS ra_offset
    WHERE ra_offset + ra + half_width > 0 AND ra_offset + ra - half_width < 360;
END
$$;
