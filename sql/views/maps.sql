-- Each source's position on the t-SNE map of each latent space. Only proximity on the map is meaningful.
CREATE OR REPLACE VIEW maps AS
SELECT run.survey, name, detector AS space, sample, preset, map_x, map_y, run_id
FROM store.latent
JOIN store.run ON run.id = run_id
JOIN store.source ON source.id = source_id AND source.survey = run.survey
WHERE is_current;
