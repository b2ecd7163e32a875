-- Where is the best picture of each track?
SELECT path, track_id, time_s, x, y, faces.width, faces.height
FROM tracks JOIN faces USING (video_id, track_id) JOIN videos USING (video_id)
WHERE frame = best_frame
ORDER BY path, track_id;
