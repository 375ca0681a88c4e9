-- The last good copy of each feed. What changes with every check is kept apart from the large rows.
CREATE TABLE feeds (
    key           TEXT    NOT NULL PRIMARY KEY, -- a digest of its name, origin and `select`
    entries       INTEGER NOT NULL,
    skipped       INTEGER NOT NULL,
    checked_at    INTEGER NOT NULL,             -- Unix time in milliseconds
    tag           TEXT,                         -- the entity tag, or a file's signature
    last_modified TEXT
) STRICT;

CREATE TABLE feed_contents (
    key  TEXT NOT NULL PRIMARY KEY,
    ipv4 BLOB NOT NULL, -- the first and last address of each range, in order and in network byte order
    ipv6 BLOB NOT NULL
) STRICT;
