-- The trigger function that rejects writes to a release's tables. Unlike REVOKE, it also applies to the owner.
CREATE OR REPLACE FUNCTION refuse_writes() RETURNS trigger
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE read_only_sql_transaction USING
        MESSAGE = format('%s is a release, and never changes.', TG_TABLE_SCHEMA),
        HINT = 'Change the live catalogue, and make another release.';
END
$$;
