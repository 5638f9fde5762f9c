-- For each spectrum, the nearest catalogued object within 1.5 arcsec in each other survey that has photometry
-- or images. The status is 'matched'; 'bystander' if the object is in bystanders; 'ambiguous' if there are
-- several objects; 'none found' if that survey has objects in all four quadrants within 2 arcmin; and
-- otherwise 'no coverage'.
CREATE OR REPLACE VIEW counterparts AS
WITH imaging AS MATERIALIZED (
    SELECT survey FROM surveys WHERE has_imaging UNION SELECT survey FROM bystanders
)
SELECT target.survey, target.name, other_survey.survey AS counterpart_survey,
       matches.names[1] AS counterpart, matches.separation_arcsec,
       CASE
           WHEN cardinality(matches.names) > 1 THEN 'ambiguous'
           WHEN matches.is_source THEN 'matched'
           WHEN NOT matches.is_source THEN 'bystander'
           WHEN 4 = (
               SELECT count(DISTINCT (sind(nearby.ra - target.ra) > 0, nearby.dec > target.dec))
               FROM catalogued_objects(other_survey.survey, target.ra, target.dec, 120) AS nearby
           ) THEN 'none found'
           ELSE 'no coverage'
       END AS status
FROM sources AS target
LEFT JOIN imaging AS other_survey ON other_survey.survey <> target.survey,
LATERAL (
    SELECT array_agg(name ORDER BY separation_arcsec, name) AS names, min(separation_arcsec) AS separation_arcsec,
           bool_and(is_source) AS is_source
    FROM catalogued_objects(other_survey.survey, target.ra, target.dec, 1.5)
) AS matches
WHERE has_spectrum;
