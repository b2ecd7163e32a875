-- Which videos were read in full and show no face?
SELECT path, duration_s
FROM videos
WHERE status = 'ok' AND track_count = 0
ORDER BY path;
