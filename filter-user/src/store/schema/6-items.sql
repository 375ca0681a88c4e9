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
