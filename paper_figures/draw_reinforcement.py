"""Thompson sampling in the foraging world."""

from typing import Any

import look
import pandas as pd
from claims import margin_of
from foraging.learners import RANDOM_UNTIL
from foraging.world import Foraging
from internals import GREY, INK, grid
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = """Left: the world, with good items (discs), bad ones (triangles), and the agent with its
nine eyes. Right: the reward, averaged over 1,000 steps at first and over 5,000 from step 40,000.
Lines are means over eight seeds, and bands their 95% intervals. All policies act at random for the
first 5,000 steps (grey). "Dropout, averaged" trains with dropout and acts on its averaged weights.
The paper's ε falls over 200,000 steps, and the fast one over 5,000."""
LOOKS = {
    "Thompson sampling": (plotting.colour("dropout"), "-"),
    "dropout, averaged": ("#E69F00", "--"),
    "ε-greedy, the paper's": ("#0072B2", "-"),
    "ε-greedy, fast": ("#56B4E9", "--"),
    "greedy": (INK, ":"),
}
SMOOTHER_FROM, LONG_WINDOW = 40_000, 5_000


def draw(table: pd.DataFrame) -> Figure:
    figure, ((picture, ax),) = grid(1, 2, 2.6, look.PAGE, width_ratios=(2, 3))
    _world(picture)
    ends = -(-table["step"] // LONG_WINDOW) * LONG_WINDOW
    table = table.assign(end=ends.where(table["step"] > SMOOTHER_FROM, table["step"]))
    for policy, rows in table.groupby("policy", sort=False):
        rewards = rows.groupby(["end", "seed"])["reward"].mean().unstack()
        mean, (colour, line) = rewards.mean(axis=1), LOOKS[policy]
        margin = rewards.apply(margin_of, axis=1)
        ax.fill_between(mean.index, mean - margin, mean + margin, color=colour, alpha=0.15, lw=0)
        ax.plot(mean, color=colour, ls=line, lw=1.1, label=policy)
    ax.axvspan(table["step"].min(), RANDOM_UNTIL, color=GREY, alpha=0.12, lw=0)
    ax.axhline(1, color=GREY, lw=0.6, zorder=0)
    ax.set(xlabel="steps", ylabel="reward a step", xscale="log")
    ax.xaxis.set(major_formatter="{x:,.0f}", minor_formatter="")
    look.legend(figure, 5)
    return figure


def _world(ax: Any) -> None:
    world = Foraging()
    world.reset(seed=0)
    world.position, world.heading = 345 + 250j, 1
    world.draw(ax)


def tables(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    learned = table.assign(step=table["step"] - RANDOM_UNTIL).query("step > 0")
    spans = {
        "first 5,000": learned["step"] <= 5_000,
        "first 35,000": learned["step"] <= 35_000,
        "last 20,000": learned["step"] > learned["step"].max() - 20_000,
    }
    rows = []
    for policy in table["policy"].unique():
        own = learned["policy"] == policy
        means = {name: learned[own & span].groupby("seed") for name, span in spans.items()}
        passed = learned[own & (learned["reward"] > 1)].groupby("seed")["step"].min()
        rows.append(
            {"policy": policy}
            | {name: look.spread(each["reward"].mean(), 3) for name, each in means.items()}
            | {"of it, food": look.spread(means["last 20,000"]["food"].mean(), 3)}
            | {"seeds past 1": f"{len(passed)} of {table['seed'].nunique()}"}
            | {"their median step": f"{passed.median():,.0f}" if len(passed) else ""}
        )
    caption = """The reward a step, as means over seeds with standard errors. Steps count from the
    end of the random ones. A seed is past 1 when its mean over 1,000 steps first is."""
    return {caption: pd.DataFrame(rows)}
