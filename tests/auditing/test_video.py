import imageio_ffmpeg
import numpy as np
from audit_cases import HORIZON, audit


def test_video_shows_one_start_going_two_ways(tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    result = audit("Pendulum-v1", attackers=["beam"], beam_width=4, updates=8, video=True)
    result.save_video(tmp_path / "vidéo 1.mp4")

    header, *frames = imageio_ffmpeg.read_frames(tmp_path / "vidéo 1.mp4")
    assert (header["size"], len(frames)) == ((1000, 500), HORIZON)

    def differing_pixels(frame):
        below_caption = np.frombuffer(frame, np.uint8).reshape(500, 2, 500, 3)[60:].astype(int)
        return (abs(below_caption[:, 0] - below_caption[:, 1]).max(-1) > 100).sum()

    assert differing_pixels(frames[0]) < 20 < 200 < differing_pixels(frames[-1])
