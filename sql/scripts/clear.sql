-- Drops every object in a database except its extensions, before a restore.
SET LOCAL client_min_messages = warning;
DO $$
DECLARE
    statement text;
BEGIN
    FOREACH statement IN ARRAY ARRAY(
        WITH user_schemas AS (SELECT oid, nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)'),
        retained_schemas AS (
            SELECT oid FROM user_schemas WHERE nspname = 'public' UNION SELECT extnamespace FROM pg_extension
        )
        SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM user_schemas WHERE oid NOT IN (TABLE retained_schemas)
        UNION ALL
        SELECT format('DROP %s IF EXISTS %s CASCADE', type, identity)
        FROM pg_depend AS member, pg_identify_object(classid, objid, 0)
        WHERE refclassid = 'pg_namespace'::regclass AND refobjid IN (TABLE retained_schemas) AND type <> 'extension'
          AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = (member.classid, member.objid)
                          AND deptype IN ('e', 'i'))
    ) LOOP
        EXECUTE statement;
    END LOOP;
END
$$;
