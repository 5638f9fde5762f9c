-- Catalogued objects that fail the selection cuts, and so are not sources. Image detectors model them as
-- neighbours but do not rank them.
CREATE OR REPLACE VIEW bystanders AS
SELECT survey, name, ra, dec, origin
FROM store.bystander
WHERE NOT EXISTS (SELECT FROM store.source WHERE (survey, name) = (bystander.survey, bystander.name));
