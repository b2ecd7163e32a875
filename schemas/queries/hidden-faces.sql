-- When is a face hidden for half a second or more?
SELECT path, track_id, start_s, end_s
FROM runs(source = 'predicted', min_duration_s := 0.5)
JOIN videos USING (video_id)
ORDER BY path, start_s;
