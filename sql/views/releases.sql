-- The frozen releases. Each is a schema of the same name, in which this view has only that release's row.
CREATE OR REPLACE VIEW releases AS
SELECT name AS release, manifest ->> 'title' AS title, (manifest ->> 'created_at')::timestamptz AS created_at,
       ARRAY(SELECT json_array_elements(manifest -> 'surveys') ->> 'survey') AS surveys,
       manifest ->> 'doi' AS doi, manifest ->> 'checksum' AS checksum, manifest
FROM store.release;
