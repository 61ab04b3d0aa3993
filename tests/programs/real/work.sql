-- Fills, indexes, thins out and rebuilds a table in memory.
CREATE TABLE item AS
WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 40000)
SELECT n, n * 7919 % 101 AS kind, printf('%.*c%d', n % 300 + 1, 'x', n) AS label FROM counter;
CREATE INDEX by_label ON item(label);
DELETE FROM item WHERE n % 3 = 0;
VACUUM;
SELECT kind, count(*), length(group_concat(label)), min(label) FROM item GROUP BY kind;
PRAGMA integrity_check;
