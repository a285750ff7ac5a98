"""The foraging world against its geometry, and the learners against a value in closed form."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from foraging import learners
from foraging.learners import Learners, Policy
from foraging.world import BAD, GOOD, NAME, SIGHT, WALL, Foraging
from gymnasium.utils.env_checker import check_env

STRAIGHT, AHEAD = 0, 4  # an action, and an eye
STRIDE = 5 * math.sin(1)


def world_with(position, heading=1, items=(), kinds=()):
    world = Foraging()
    world.reset(seed=0)
    world.position, world.heading = position, heading
    world.items, world.kinds = np.array(items, complex), np.array(kinds, int)
    world.births = np.zeros(len(items), int)
    return world


@pytest.mark.filterwarnings("error")
def test_it_passes_gymnasiums_checker():
    check_env(gymnasium.make(NAME, render_mode="rgb_array").unwrapped)


def test_each_eye_measures_its_distance_to_a_wall():
    view = world_with(650 + 250j).look()
    expected = np.minimum(40 / np.cos(0.25 * np.arange(-4, 5)) / SIGHT, 1)
    np.testing.assert_allclose(view[:, WALL], expected, rtol=1e-6)
    assert (view[:, [GOOD, BAD]] == 1).all()


def test_an_eye_sees_only_the_nearest_thing():
    items, kinds = [380 + 250j, 365 + 250j, 310 + 250j], [GOOD, BAD, GOOD]
    np.testing.assert_allclose(world_with(331 + 250j, 1, items, kinds).look()[AHEAD], [1, 1, 0.4])
    hidden = world_with(283 + 250j, 1, items, kinds).look()[AHEAD]
    np.testing.assert_allclose(hidden, [0.2, 1, 1])


def test_a_box_is_open_on_the_left_alone():
    inward, outward = world_with(98 + 250j), world_with(298 + 250j)
    for world in (inward, outward):
        world.step(STRAIGHT)
    assert inward.position == pytest.approx(98 + STRIDE + 250j)
    assert outward.position == 298 + 250j


@pytest.mark.parametrize(("action", "turn"), [(1, 0.2), (2, -0.2), (3, -0.5), (4, 0.5)])
def test_the_wheels_turn_the_agent(action, turn):
    world = world_with(200 + 250j)
    world.step(action)
    assert np.angle(world.heading) == pytest.approx(turn)
    assert np.sign(world.position.imag - 250) == np.sign(turn)


@pytest.mark.parametrize(("kind", "food"), [(GOOD, 5), (BAD, -6)])
def test_the_reward_is_food_clearance_and_going_straight(kind, food):
    world = world_with(150 + 250j, 1, [170 + 250j], [kind])
    assert world.step(STRAIGHT)[1] == pytest.approx(food + 1.1)
    assert world.step(1)[1] == pytest.approx(1)


def test_nothing_is_eaten_through_a_wall():
    assert world_with(298 + 250j, 1, [305 + 250j], [GOOD]).step(STRAIGHT)[4]["food"] == 0


def test_a_random_agent_stays_inside_and_old_items_are_replaced(rng):
    world = Foraging()
    world.reset(seed=1)
    world.births -= 5_000
    for action in rng.integers(5, size=3_000):
        world.step(action)
        assert 10 <= world.position.real <= 690
        assert 10 <= world.position.imag <= 490
    assert (world.births > 0).sum() >= 20
    assert len(world.items) <= 30


def test_the_papers_epsilon_is_still_high_when_it_is_judged():
    epsilon = Policy(cooling=200_000).epsilon
    assert [epsilon(step) for step in (0, 45_000, 300_000)] == pytest.approx([1, 0.8, 0.05])
    assert [Policy().epsilon(step) for step in (4_999, 5_000)] == [1, 0]


def test_learners_find_the_values_of_a_world_of_one_state(monkeypatch):
    for name, value in {"LEARNS_FROM": 200, "LEARNING_RATE": 0.005}.items():
        monkeypatch.setattr(learners, name, value)
    agents, seen = Learners(Policy(), [0, 1]), np.ones((2, learners.INPUTS), np.float32)
    for _ in range(1_500):
        actions = agents.act(seen)
        agents.learn(seen, actions, actions == 2, seen)
    values = agents.values(torch.tensor(seen)[:, None], False).detach()[:, 0]
    np.testing.assert_allclose(values, [0.7 / 0.3 + (np.arange(5) == 2)] * 2, atol=0.25)


@pytest.mark.parametrize("samples", [False, True])
def test_only_thompson_sampling_varies_its_action(samples, monkeypatch):
    monkeypatch.setattr(learners, "RANDOM_UNTIL", 0)
    agents, seen = Learners(Policy(0.5, samples), [0]), np.ones((1, learners.INPUTS), np.float32)
    assert (len({agents.act(seen).item() for _ in range(50)}) > 1) == samples
