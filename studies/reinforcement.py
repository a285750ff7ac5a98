"""Does Thompson sampling by dropout learn to forage sooner than ε-greedy, and is that its doing?

Beside the paper's two policies stand three controls: a fast ε schedule, no exploration at all, and
the dropout network acting on its averaged weights. Each agent has a world of its own. The paper's
ε reaches its floor with `--steps 205000`.
"""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from claims import Claim, report
from foraging.learners import LEARNS_FROM, NETWORK, RANDOM_UNTIL, Learners, Policy
from foraging.world import Foraging
from harness import Study, main
from internals import isolated

POLICIES = {
    "Thompson sampling": Policy(drop_rate=0.1, samples=True),
    "dropout, averaged": Policy(drop_rate=0.1),
    "ε-greedy, the paper's": Policy(cooling=200_000),
    "ε-greedy, fast": Policy(cooling=5_000),
    "greedy": Policy(),
}
WINDOW = 1_000  # steps, over which the reward is averaged
SOON, LATE = 5_000, 35_000  # steps after the random ones: the paper's 25 and 175 batches of 200


def forage(name: str, seeds: int, steps: int) -> pd.DataFrame:
    worlds = [Foraging() for _ in range(seeds)]
    seen = np.stack([world.reset(seed=seed)[0] for seed, world in enumerate(worlds)])
    rewards, food = np.zeros((2, steps, seeds))
    with isolated(NETWORK, 0, "cpu"):
        learners = Learners(POLICIES[name], range(seeds))
        for step in range(steps):
            actions = learners.act(seen)
            views, rewards[step], _, _, facts = zip(
                *map(Foraging.step, worlds, actions), strict=True
            )
            food[step] = [each["food"] for each in facts]
            learners.learn(seen, actions, rewards[step], seen := np.stack(views))
    ends = np.arange(WINDOW, steps + 1, WINDOW)
    means = {
        column: values[: ends[-1]].reshape(-1, WINDOW, seeds).mean(axis=1).T.ravel()
        for column, values in (("reward", rewards), ("food", food))
    }
    index = pd.MultiIndex.from_product(
        [[name], range(seeds), ends], names=["policy", "seed", "step"]
    )
    return pd.DataFrame(means, index).reset_index()


def claims(table: pd.DataFrame) -> Iterator[Claim]:
    def within(policy: str, steps: int) -> Any:
        rows = table[table["policy"] == policy].set_index("seed")
        return rows["reward"].where((rows["step"] - RANDOM_UNTIL).between(1, steps)).groupby("seed")

    thompson, averaged, slow, fast, greedy = POLICIES
    for policy, title, steps in ((thompson, thompson, SOON), (slow, "ε-greedy", LATE)):
        yield Claim(
            f"{title} passes a reward of 1 within {steps:,} steps",
            f"best mean reward of {WINDOW:,} steps",
            within(policy, steps).max(),
            low=1,
        )
    for policy, text in (
        (slow, "Thompson sampling learns sooner than ε-greedy"),
        (fast, "Control: sooner than a fast ε schedule"),
        (greedy, "Control: sooner than no exploration"),
        (averaged, "Control: sooner than its own averaged weights"),
    ):
        lead = within(thompson, LATE).mean() - within(policy, LATE).mean()
        yield Claim(text, f"lead in mean reward over {LATE:,} steps", lead, low=0)


def run(
    study: Study,
    seeds: Annotated[int, typer.Option(min=2)] = 8,
    steps: Annotated[int, typer.Option(min=WINDOW)] = 105_000,
) -> None:
    if study.quick:
        seeds, steps = 2, LEARNS_FROM + 20
    table = pd.concat(study.each(forage, [(name, seeds, steps) for name in POLICIES]))
    study.write("reinforcement", table)
    report(study, "reinforcement", claims(table))


if __name__ == "__main__":
    main(run)
