"""The foraging world of Gal and Ghahramani (2016), as a Gymnasium environment.

Points are complex numbers, x + iy, so that a turn is a product.
"""

import cmath
from itertools import pairwise
from typing import Any, ClassVar

import gymnasium
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

NAME = "Foraging-v0"
WIDTH, HEIGHT = 700, 500
FENCE = (10 + 10j, 690 + 10j, 690 + 490j, 10 + 490j, 10 + 10j)
BOX = np.array([0, 200, 200 + 300j, 300j])  # open on the left
WALLS = np.array(
    [w for line in (FENCE, BOX + 100 + 100j, BOX + 400 + 100j) for w in pairwise(line)]
)
START = 50 + 50j
RADIUS = 10  # of the agent, and of an item
SIGHT, EYES = 85, np.exp(0.25j * np.arange(-4, 5))
WHEEL_TURNS = ((1, 1), (0.8, 1), (1, 0.8), (0.5, 0), (0, 0.5))  # left and right, in radians
HALF_AXLE = 5
ITEMS, MARGIN = 30, 20
WALL, GOOD, BAD = range(3)
TASTE = np.array([0.0, 5.0, -6.0])
SHELF_LIFE = 5_000  # steps; without it, the bad items that are left would fill the world
COLOURS = {GOOD: "#009E73", BAD: "#D55E00"}


class Foraging(gymnasium.Env):
    """It never ends. Each of nine eyes gives three numbers, for a wall, a good item and a bad one:
    the distance over the range for the kind that it sees, and otherwise 1."""

    metadata: ClassVar[dict] = {"render_modes": ["rgb_array"], "render_fps": 30}  # type: ignore[misc]

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Box(0, 1, (3 * len(EYES),), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(WHEEL_TURNS))

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position, self.heading, self.clock = START, 1j, 0
        self.items, self.kinds = self._new_items(ITEMS)
        self.births = np.zeros(ITEMS, int)
        return self.look().ravel(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.clock += 1
        self._move(*WHEEL_TURNS[action])
        food = self._eat()
        self._renew()
        view = self.look()
        clearance = float(view[:, WALL].mean())
        straight = 0.1 * clearance if action == 0 and clearance > 0.75 else 0.0
        return view.ravel(), food + clearance + straight, False, False, {"food": food}

    def look(self) -> np.ndarray:
        """(eye, kind). An item is seen where a ray passes nearest to its centre."""
        rays = SIGHT * self.heading * EYES
        offsets = (self.items - self.position) / rays[:, None]  # along a ray, and across it
        crossed = (offsets.real > 0) & (np.abs(offsets.imag) <= RADIUS / SIGHT)
        distances = np.column_stack([self._to_wall(rays), np.where(crossed, offsets.real, 1)])
        eyes, nearest = np.arange(len(EYES)), distances.argmin(axis=1)
        view = np.ones((len(EYES), 3), np.float32)
        view[eyes, np.append(WALL, self.kinds)[nearest]] = distances[eyes, nearest]
        return view

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        canvas = FigureCanvasAgg(figure := Figure(figsize=(WIDTH / 100, HEIGHT / 100), dpi=100))
        self.draw(figure.add_axes((0, 0, 1, 1)))
        canvas.draw()
        return np.array(canvas.buffer_rgba())[..., :3]

    def draw(self, ax: Any) -> None:
        from matplotlib.patches import Circle, RegularPolygon

        ax.plot(WALLS.real.T, WALLS.imag.T, color="black", lw=1)
        for item, kind in zip(self.items, self.kinds, strict=True):
            centre, look = (item.real, item.imag), {"color": COLOURS[kind], "lw": 0}
            shape = Circle(centre, RADIUS) if kind == GOOD else RegularPolygon(centre, 3, radius=13)
            ax.add_patch(shape).set(**look)
        for end in self.position + SIGHT * self.heading * EYES * self.look().min(axis=1):
            ax.plot([self.position.real, end.real], [self.position.imag, end.imag], "k", lw=0.4)
        ax.add_patch(Circle((self.position.real, self.position.imag), RADIUS, zorder=3))
        ax.set(xlim=(0, WIDTH), ylim=(0, HEIGHT), aspect="equal")
        ax.set_axis_off()

    def _move(self, left: float, right: float) -> None:
        """Each wheel swings the body about the other, and the body goes to the mean of the two."""
        swing = 0.5j * HALF_AXLE * (cmath.exp(-1j * left) - cmath.exp(1j * right))
        if self._to_wall(np.array([swing * self.heading]))[0] == 1:
            self.position += swing * self.heading
        self.heading *= cmath.exp(1j * (right - left))

    def _eat(self) -> float:
        offsets = self.items - self.position
        if not (near := np.abs(offsets) < 2 * RADIUS).any():
            return 0.0
        near[near] = self._to_wall(offsets[near]) == 1
        food = float(TASTE[self.kinds[near]].sum())
        self._keep(~near)
        return food

    def _renew(self) -> None:
        if self.clock % 100 == 0:
            old = self.clock - self.births > SHELF_LIFE
            self._keep(~(old & (self.np_random.random(len(old)) < 0.1)))
        if self.clock % 10 == 0 and len(self.items) < ITEMS and self.np_random.random() < 0.25:
            item, kind = self._new_items(1)
            self.items, self.kinds = np.append(self.items, item), np.append(self.kinds, kind)
            self.births = np.append(self.births, self.clock)

    def _keep(self, which: np.ndarray) -> None:
        self.items, self.kinds, self.births = (
            values[which] for values in (self.items, self.kinds, self.births)
        )

    def _new_items(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        x, y = (self.np_random.uniform(MARGIN, side - MARGIN, count) for side in (WIDTH, HEIGHT))
        return x + 1j * y, self.np_random.choice([GOOD, BAD], count)

    def _to_wall(self, rays: np.ndarray) -> np.ndarray:
        """The share of each ray, from the agent, that lies before the first wall."""
        ends = (WALLS.T - self.position)[:, None] / rays[:, None]
        (a, b), (across_a, across_b) = ends.real, ends.imag
        crossed = across_a * across_b < 0
        along = (a * across_b - b * across_a) / np.where(crossed, across_b - across_a, 1)
        return np.where(crossed & (along >= 0), along, 1).min(axis=1, initial=1)


gymnasium.register(NAME, f"{__name__}:Foraging")
