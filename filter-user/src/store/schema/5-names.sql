-- The last good copy of each `match-file`.
CREATE TABLE name_files (
    path  BLOB NOT NULL PRIMARY KEY,
    names TEXT NOT NULL -- one pattern to a line
) STRICT;
