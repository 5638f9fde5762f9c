-- The angle between two positions in degrees, in arcseconds.
--
-- It uses the haversine formula, which keeps its precision at small angles.
CREATE OR REPLACE FUNCTION separation_arcsec(
    ra1 double precision, dec1 double precision, ra2 double precision, dec2 double precision
)
RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 7200 * asind(least(1, sqrt(
    sind((dec1 - dec2) / 2) ^ 2 + cosd(dec1) * cosd(dec2) * sind((ra1 - ra2) / 2) ^ 2
)) + 0 * (ra1 + dec1 + ra2 + dec2));  -- least() ignores NULL, so the last term restores it
