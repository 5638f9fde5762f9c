-- The named selections of sources that a detector can be run on.
CREATE OR REPLACE VIEW samples AS
SELECT name AS sample, predicate
FROM store.sample;
