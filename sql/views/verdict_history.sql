-- Every verdict that has been recorded. A NULL verdict withdraws the author's previous one.
CREATE OR REPLACE VIEW verdict_history AS
SELECT survey, name, verdict, author, note, tag, noted_at, id AS verdict_id
FROM store.verdict;
