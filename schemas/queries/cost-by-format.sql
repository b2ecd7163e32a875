-- How many core-hours does an hour of each kind of video take?
SELECT codec, height, sum(cpu_s) / sum(duration_s) AS core_hours_per_hour
FROM videos
WHERE status != 'failed'
GROUP BY ALL
ORDER BY core_hours_per_hour DESC;
