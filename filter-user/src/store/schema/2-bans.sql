-- A copy of the kernel's table of bans, with the ended ones that are not yet forgiven.
CREATE TABLE bans (
    rule      TEXT    NOT NULL,
    source    TEXT    NOT NULL, -- an address or a prefix
    until     INTEGER NOT NULL, -- Unix time in milliseconds
    offences  INTEGER NOT NULL,
    syns_only INTEGER NOT NULL,
    PRIMARY KEY (rule, source)
) STRICT, WITHOUT ROWID;
