-- Galaxies that more than one detector ranks in its top percentile, in spectra, photometry or images.
CREATE OR REPLACE VIEW agreement AS
SELECT * FROM agreement_above(99);
