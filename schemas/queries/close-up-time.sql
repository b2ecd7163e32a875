-- For how long does each video show a face that fills a third of the picture's height?
WITH close_ups AS (
    SELECT DISTINCT video_id, frame
    FROM faces JOIN videos USING (video_id)
    WHERE source != 'predicted' AND faces.height >= videos.height / 3
)
SELECT path, sum(frames.duration_s) AS close_up_s
FROM close_ups JOIN frames USING (video_id, frame) JOIN videos USING (video_id)
GROUP BY path
ORDER BY close_up_s DESC;
