-- Rules, proxies and blocked hostnames that commands added. Rules apply in the order of their rowids.
CREATE TABLE items (
    key        TEXT NOT NULL PRIMARY KEY, -- the kind, the name and the tag
    item       TEXT NOT NULL,             -- JSON
    comment    TEXT,
    expires_at INTEGER                    -- Unix time in milliseconds; NULL for never
) STRICT;

-- Those that the fleet's records come to on this host.
CREATE TABLE shared_items (
    key        TEXT    NOT NULL PRIMARY KEY, -- the tag of its record
    item       TEXT    NOT NULL,
    comment    TEXT,
    expires_at INTEGER,
    origin     TEXT    NOT NULL,
    stamp      INTEGER NOT NULL
) STRICT;

-- The publishers that are not asked for a while.
CREATE TABLE feed_backoffs (
    key     TEXT NOT NULL PRIMARY KEY, -- the feed's
    backoff TEXT NOT NULL              -- JSON
) STRICT;

-- When each of a feed's entries ends, if they do: a line for each, with the range, a blank, and Unix
-- time in milliseconds. They are replaced all at once, which takes far longer as rows.
ALTER TABLE feed_contents ADD COLUMN expiries TEXT NOT NULL DEFAULT '';
