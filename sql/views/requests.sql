-- Each query, list or tile that has been completely ingested. The rows that came from it have the same
-- origin.
CREATE OR REPLACE VIEW requests AS
SELECT survey, origin, request, row_count, encode(checksum, 'hex') AS checksum, ingested_at
FROM store.request;
