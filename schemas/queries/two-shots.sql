-- Which shots show exactly two faces for most of their frames?
SELECT path, shot_id, min(time_s) AS start_s, max(time_s + frames.duration_s) AS end_s
FROM frames JOIN videos USING (video_id)
GROUP BY path, shot_id
HAVING avg((face_count = 2)::INT) > 0.5
ORDER BY path, shot_id;
