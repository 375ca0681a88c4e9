-- The key leads with the width, so that the entries around an address can be found by one short
-- scan for each width.
CREATE TABLE entries (
    family     INTEGER NOT NULL, -- 4 or 6
    width      INTEGER NOT NULL, -- the bits needed for last - first; 0 for one address
    first      BLOB    NOT NULL, -- in network byte order
    last       BLOB    NOT NULL,
    list       TEXT    NOT NULL, -- 'allow' or 'block'
    tag        TEXT    NOT NULL,
    comment    TEXT,
    expires_at INTEGER,          -- Unix time in milliseconds; NULL for never
    stamp      INTEGER NOT NULL, -- orders changes to the entry: Unix time in milliseconds
    origin     TEXT,             -- the host that made the change; NULL for this one
    PRIMARY KEY (family, width, first, last, list, tag)
) STRICT, WITHOUT ROWID;

CREATE INDEX entries_by_expiry ON entries (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE policies (
    role TEXT NOT NULL PRIMARY KEY, -- 'last-good' or 'unconfirmed'
    name TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;
