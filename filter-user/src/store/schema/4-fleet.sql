-- This host's place in a fleet. It has one row, from the first time that the host joins one.
CREATE TABLE fleet (
    host     TEXT    NOT NULL, -- random
    name     TEXT    NOT NULL,
    bucket   INTEGER,          -- when the bucket that `position` refers to was created
    position INTEGER NOT NULL, -- the sequence of the last message read
    is_whole INTEGER NOT NULL, -- 0 while the bucket is being read from the start
    joined   INTEGER NOT NULL, -- 1 once it has been read to its end
    clock    TEXT,             -- JSON
    servers  TEXT,             -- JSON: the addresses that the servers' names last had
    terms    TEXT              -- the settings under which `shared_entries` was filled
) STRICT;

-- The bucket's winning record for each entry.
CREATE TABLE fleet_records (
    sequence INTEGER PRIMARY KEY,
    entry    BLOB    NOT NULL UNIQUE, -- sorts like the key of `shared_entries`
    record   TEXT    NOT NULL,        -- JSON
    ends_at  INTEGER                  -- on the fleet's clock
) STRICT;

CREATE INDEX fleet_records_by_end ON fleet_records (ends_at) WHERE ends_at IS NOT NULL;

-- This host's latest change to each entry, until it has been read back from the bucket.
CREATE TABLE fleet_outbox (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    entry    BLOB    NOT NULL UNIQUE,
    record   TEXT    NOT NULL,
    floor    INTEGER, -- while the fleet's clock is a guess: the least that its stamp may become
    sequence INTEGER  -- once the bucket has taken it
) STRICT;

CREATE INDEX fleet_outbox_by_sequence ON fleet_outbox (sequence);

-- Records that should leave the bucket, in the order in which they must.
CREATE TABLE fleet_litter (
    id       INTEGER PRIMARY KEY,
    sequence INTEGER NOT NULL UNIQUE,
    noted_at INTEGER NOT NULL -- on the fleet's clock
) STRICT;

-- What the records and the outbox come to on this host. The first eight columns are as in `entries`.
CREATE TABLE shared_entries (
    family     INTEGER NOT NULL,
    width      INTEGER NOT NULL,
    first      BLOB    NOT NULL,
    last       BLOB    NOT NULL,
    list       TEXT    NOT NULL,
    tag        TEXT    NOT NULL,
    comment    TEXT,
    expires_at INTEGER,          -- on this host's wall clock
    origin     TEXT    NOT NULL, -- the name of the host that added it
    in_force   INTEGER NOT NULL,
    objection  TEXT,             -- why it is not in force, or is although it was removed
    PRIMARY KEY (family, width, first, last, list, tag)
) STRICT, WITHOUT ROWID;

CREATE INDEX shared_entries_objected_to ON shared_entries (in_force) WHERE objection IS NOT NULL;
