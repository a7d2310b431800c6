-- One row. Snapshots older than `horizon` are refused. The last four columns are the mark that the
-- log starts from. `ready` is false while a copy from a data directory is under way.
CREATE TABLE meta (
    one bigint PRIMARY KEY, format bigint NOT NULL, ready boolean NOT NULL, horizon bigint NOT NULL,
    base bigint NOT NULL, base_position bigint NOT NULL, base_change bigint NOT NULL, base_bytes bigint NOT NULL
);

-- A version of a key, seen by the snapshots from `since` up to but not including `until`. A null value
-- is a deletion. The row can go once the horizon reaches `expires`.
CREATE TABLE entries (
    space bigint, key bytea, until bigint, since bigint NOT NULL, expires bigint, parts bigint NOT NULL, value bytea,
    PRIMARY KEY (space, key, until)
);
CREATE INDEX ON entries (expires ASC) WHERE expires IS NOT NULL;

-- From this commit on, what the space held before it is hidden.
CREATE TABLE drops (space bigint, number bigint, PRIMARY KEY (space, number));

-- What each commit added to the totals of a space.
CREATE TABLE totals (
    space bigint, number bigint, entries bigint NOT NULL, bytes bigint NOT NULL, PRIMARY KEY (space, number)
);

-- A row for every number. One that holds only its number fills a hole. `base` and the columns after it
-- are the latest mark that the writer knew.
CREATE TABLE commits (
    number bigint PRIMARY KEY,
    seconds bigint NOT NULL DEFAULT 0, changes bigint NOT NULL DEFAULT 0,
    bytes bigint NOT NULL DEFAULT 0, spaces bigint NOT NULL DEFAULT 0,
    base bigint, base_position bigint, base_change bigint, base_bytes bigint
);
CREATE INDEX ON commits (base_position ASC);

CREATE TABLE changes (
    number bigint, ordinal bigint, part bigint, data bytea NOT NULL, PRIMARY KEY (number, ordinal, part)
);

-- The oldest snapshot that each server still uses.
CREATE TABLE leases (server bigint PRIMARY KEY, oldest bigint NOT NULL, renewed timestamptz NOT NULL);

CREATE SEQUENCE numbers CACHE 1;
CREATE SEQUENCE ids START WITH 1024 INCREMENT BY 1024 CACHE 1;
