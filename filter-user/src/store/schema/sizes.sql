-- Counts each list's rows in this connection's memory, since counting millions takes a second.
DROP TABLE IF EXISTS temp.sizes;
CREATE TEMP TABLE sizes AS
    SELECT count(*) AS total, count(*) FILTER (WHERE list = 'allow') AS allows FROM entries;

CREATE TEMP TRIGGER IF NOT EXISTS count_added AFTER INSERT ON entries BEGIN
    UPDATE sizes SET total = total + 1, allows = allows + (new.list = 'allow');
END;
CREATE TEMP TRIGGER IF NOT EXISTS count_removed AFTER DELETE ON entries BEGIN
    UPDATE sizes SET total = total - 1, allows = allows - (old.list = 'allow');
END;
