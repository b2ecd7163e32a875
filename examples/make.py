"""Write the example clips and their ground truth: `python -m examples.make`."""

import math
from pathlib import Path

from examples.scenes import Actor, Occluder, Scene, Shot

CROSSING = Scene(
    [
        Shot(
            5,
            [
                Actor(x={0: 0.12, 5: 0.8}, y=lambda t: 0.52 + 0.012 * math.sin(7 * t), height=0.22),
                Actor(x={0: 0.85, 5: 0.15}, y=lambda t: 0.6 + 0.015 * math.sin(6 * t), height=0.28),
                Actor(x={3: 1.1, 4: 0.88}, y=0.22, height=0.15, start_s=3),
            ],
        )
    ]
)
PILLAR = Scene(
    [
        Shot(
            5,
            [Actor(x={0: 0.15, 5: 0.95}, height={0: 0.22, 5: 0.3}, roll=lambda t: 8 * math.sin(2 * t), look=1)],
            [Occluder(x=0.55, width=0.22)],
            pan_x={0: 0, 5: 0.1},
        )
    ],
    seed=2,
)
INTERVIEW = Scene(
    [
        Shot(2.4, [Actor(x=lambda t: 0.5 + 0.02 * math.sin(2 * t), height=0.42, roll=lambda t: 6 * math.sin(3 * t))]),
        Shot(2.4, [Actor(y=lambda t: 0.52 + 0.015 * math.sin(5 * t), height={0: 0.4, 2.4: 0.5})]),
    ],
    seed=3,
)


def main() -> None:
    for name, scene in {"crossing": CROSSING, "pillar": PILLAR, "interview": INTERVIEW}.items():
        path = Path(__file__).with_name(f"{name}.mp4")
        print(scene.write(path, crf=25, sound=scene is INTERVIEW, options={"preset": "slow"}))


if __name__ == "__main__":
    main()
