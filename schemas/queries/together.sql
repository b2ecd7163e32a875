-- Which two tracks overlap in time for a second or more?
SELECT path, a.track_id AS track_a, b.track_id AS track_b,
    least(a.end_s, b.end_s) - greatest(a.start_s, b.start_s) AS together_s
FROM tracks AS a JOIN tracks AS b USING (video_id, shot_id) JOIN videos USING (video_id)
WHERE a.track_id < b.track_id AND together_s >= 1
ORDER BY together_s DESC;
