-- When does each video first show its greatest number of faces?
SELECT path, max(face_count) AS faces, arg_min(time_s, (-face_count, frame)) AS time_s
FROM frames JOIN videos USING (video_id)
GROUP BY path
ORDER BY faces DESC, path;
