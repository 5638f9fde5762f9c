-- The trained models of runs and screenings, in NumPy's .npz format. The view runs references them by
-- checksum.
CREATE OR REPLACE VIEW models AS
SELECT encode(checksum, 'hex') AS checksum, content
FROM store.model;
