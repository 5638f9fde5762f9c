-- A release's view models. It has the columns of views/models.sql, and reads the content from store.
CREATE OR REPLACE VIEW models AS
SELECT frozen.checksum, content
FROM _models AS frozen
LEFT JOIN store.model AS blob ON blob.checksum = kept;
