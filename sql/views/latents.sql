-- Each source's latent vector in each current run. Similar sources have nearby vectors.
CREATE OR REPLACE VIEW latents AS
SELECT run.survey, name, detector AS space, sample, preset, run_id, embedding
FROM store.latent
JOIN store.run ON run.id = run_id
JOIN store.source ON source.id = source_id AND source.survey = run.survey
WHERE is_current;
