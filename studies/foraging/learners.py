"""Q-learning with replay, on the package's network. One policy's seeds learn side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from internals import TORCH, array, generator, layers_of, tensor

import ppl_compare as pc
from foraging.world import EYES, WHEEL_TURNS

INPUTS, ACTIONS = 3 * len(EYES), len(WHEEL_TURNS)
MODEL = pc.Model([50, 50], standardize=False, prior={"weight_sd": 1.0, "bias_sd": 0.1})
NETWORK = layers_of(MODEL, INPUTS, ACTIONS)
DISCOUNT, LEARNING_RATE, BATCH, MEMORY = 0.7, 0.001, 64, 30_000
LEARNS_FROM, RANDOM_UNTIL = 1_000, 5_000  # steps
LAST_EPSILON = 0.05


@dataclass(frozen=True)
class Policy:
    drop_rate: float = 0.0
    samples: bool = False  # acts on one dropout draw, not on the averaged weights
    cooling: int = 0  # the steps over which ε falls, after the random ones; 0 for no ε at all

    def epsilon(self, step: int) -> float:
        if step < RANDOM_UNTIL:
            return 1.0
        return max(LAST_EPSILON, 1 - (step - RANDOM_UNTIL) / self.cooling) if self.cooling else 0.0


class Learners:
    """Every array has a first axis of seeds. Seed for seed, all policies start from one network."""

    def __init__(self, policy: Policy, seeds: Sequence[int]) -> None:
        self.policy, self.steps, count = policy, 0, len(seeds)
        self.rng = generator(0, "learners")
        u = np.stack([generator(seed, "start").normal(size=NETWORK.size) for seed in seeds])
        drawn = NETWORK.weights(TORCH, tensor(u))
        self.weights = {name: values.clone().requires_grad_() for name, values in drawn.items()}
        # Each holds what was seen, what was seen next, the action and the reward.
        self.memory = np.zeros((count, MEMORY, 2 * INPUTS + 2), np.float32)

    def act(self, seen: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            best = array(self.values(tensor(seen)[:, None], self.policy.samples)[:, 0].argmax(-1))
        explores = self.rng.random(len(best)) < self.policy.epsilon(self.steps)
        return np.where(explores, self.rng.integers(ACTIONS, size=len(best)), best)

    def learn(
        self, seen: np.ndarray, actions: np.ndarray, rewards: np.ndarray, following: np.ndarray
    ) -> None:
        self.memory[:, self.steps % MEMORY] = np.column_stack([seen, following, actions, rewards])
        self.steps += 1
        if self.steps < LEARNS_FROM:
            return
        held = min(self.steps, MEMORY)
        picks = self.rng.integers(held, size=(len(seen), BATCH))
        batch = tensor(self.memory[np.arange(len(seen))[:, None], picks])
        before, after, action, reward = batch.split([INPUTS, INPUTS, 1, 1], -1)
        with torch.no_grad():
            target = reward + DISCOUNT * self.values(after, True).amax(-1, keepdim=True)
        with torch.enable_grad():
            errors = self.values(before, True).gather(-1, action.long()) - target
            loss = errors.square().sum() / (2 * BATCH)
        gradients = torch.autograd.grad(loss, [*self.weights.values()])
        with torch.no_grad():
            for (name, weight), gradient in zip(self.weights.items(), gradients, strict=True):
                # Dropout's objective for each row held: the prior is a weight decay.
                keep = 1 - self.policy.drop_rate * (name in ("w1", "w2"))
                decay = keep / (NETWORK.parameters[name].sd ** 2 * held)
                weight.mul_(1 - LEARNING_RATE * decay).sub_(gradient, alpha=LEARNING_RATE)

    def values(self, seen: torch.Tensor, sample: bool) -> torch.Tensor:
        """Q (seed, row, action), with a mask for each row or else with the averaged weights."""
        masks: list = []
        if rate := self.policy.drop_rate:
            shape = (len(MODEL.hidden), len(seen), MODEL.hidden[0], seen.shape[1])
            drawn = tensor(self.rng.random(shape, np.float32) >= rate) if sample else None
            masks = [None, *([tensor([[1 - rate]])] * shape[0] if drawn is None else drawn.mT)]
        return NETWORK.apply(TORCH, self.weights, seen, masks)
