"""Episodes side by side in an MP4 file, rendered without a display."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhucrl.attackers import AttackEnv, PolicyBatch
from rhucrl.envs import Adversary, Task
from rhucrl.errors import InputError
from rhucrl.policies.errors import describe_error
from rhucrl.policy import Policy
from rhucrl.rollout import SimulatorEnv

try:
    import imageio_ffmpeg
    from PIL import Image, ImageDraw
except ImportError as missing:
    raise InputError("audit.video needs: pip install imageio-ffmpeg pillow pygame-ce") from missing

DEFAULT_FRAME_RATE = 30
HEADLESS = {"MUJOCO_GL": "egl", "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}


class Scene(NamedTuple):
    title: str
    adversary: Adversary
    trajectory: Tensor  # [horizon, obs + act + attack], as in `EpisodeResults`


def check_video(task: Task) -> float:
    """Return the environment's frame rate, or raise InputError if it can't render."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        for variable, value in HEADLESS.items():
            os.environ.setdefault(variable, value)
    try:
        with closing(task.make("rgb_array")) as env:
            env.reset(seed=0)
            frame = env.render()
    except Exception as error:
        raise InputError(
            f"audit.video can't render this environment: {describe_error(error)}"
        ) from error
    if not isinstance(frame, np.ndarray):
        raise InputError('audit.video needs an environment that renders as "rgb_array"')
    return float(env.metadata.get("render_fps") or DEFAULT_FRAME_RATE)


def write_video(path: Path, policy: Policy, task: Task, scenes: Sequence[Scene], seed: int) -> None:
    """Each scene replays the episode `seed`. One that ends early stays on its last frame."""
    frame_rate = check_video(task)
    clips = [_render_scene(policy, task, scene, seed) for scene in scenes]
    width, height = Image.open(clips[0][0]).size
    size = width * len(clips), height
    writer = imageio_ffmpeg.write_frames(path, size, fps=frame_rate, macro_block_size=2)
    with closing(writer):
        writer.send(None)
        for index in range(max(map(len, clips))):
            frames = [Image.open(clip[min(index, len(clip) - 1)]) for clip in clips]
            writer.send(np.hstack(list(map(np.asarray, frames))))


def _render_scene(policy: Policy, task: Task, scene: Scene, seed: int) -> list[io.BytesIO]:
    """Frames are kept compressed, since the scenes are rendered one after another."""
    simulator = SimulatorEnv(task, scene.adversary, (1, 1), "rgb_array")
    features, attacks = scene.trajectory.tensor_split(
        [task.observation_size + task.action_size], -1
    )
    action_scale = features[:, task.observation_size :].abs().amax(0)
    frames: list[io.BytesIO] = []
    episode_return = 0.0

    def replay_attack(env: AttackEnv) -> Tensor:
        # Rendered before the step, since the last step resets the simulator.
        caption = f"{scene.title}\nstep {env.step_index}, return {episode_return:.1f}"
        frames.append(_encode_frame(simulator.render(), caption))
        env.align_action(features[None, None, env.step_index], action_scale)
        return attacks[None, None, env.step_index]

    with closing(AttackEnv(lambda _: simulator, PolicyBatch([policy]), 1)) as env:
        env.reset(torch.tensor([[seed]]))
        for step in env.run(replay_attack, task.horizon):
            episode_return += step.reward.item()
    return frames


def _encode_frame(pixels: Any, caption: str) -> io.BytesIO:
    image, encoded = Image.fromarray(pixels), io.BytesIO()
    ImageDraw.Draw(image).text(
        (8, 8), caption, "black", font_size=18, stroke_width=2, stroke_fill="white"
    )
    image.save(encoded, "JPEG", quality=95)
    return encoded
