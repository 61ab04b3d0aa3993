-- Fills and indexes a table in memory, rewrites part of it, and reports by account.
CREATE TABLE entry (id INTEGER PRIMARY KEY, account TEXT, amount INTEGER, note TEXT);
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 130000 * @scale)
INSERT INTO entry
SELECT n, 'account-' || (n * 7919 % 5003), n * 31 % 1000, printf('%.*c', 10 + n * 13 % 150, 'x')
FROM numbers;
CREATE INDEX by_account ON entry (account, amount);
UPDATE entry SET note = upper(note) || account WHERE id % 3 = 0;
DELETE FROM entry WHERE id % 7 = 0;
SELECT count(*), sum(length(notes)), sum(total)
FROM (SELECT group_concat(replace(note, 'xxxx', 'y')) AS notes, sum(amount) AS total FROM entry GROUP BY account);
SELECT count(DISTINCT json_object('account', account, 'amount', amount % 10)) FROM entry;
