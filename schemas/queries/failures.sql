-- What could not be read, and why?
SELECT status, error, count(*) AS videos, min(path) AS example
FROM videos
WHERE status != 'ok'
GROUP BY ALL
ORDER BY videos DESC;
