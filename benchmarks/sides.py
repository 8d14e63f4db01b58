"""In a simple_adversary run, plays each side, trained and at random, against the other trained side.

python -m benchmarks.sides RUN_FOLDER [--episodes 200]
"""

import argparse

import numpy as np
from mpe2 import simple_adversary_v3

import fnrl
from fnrl.envs.base import EVALUATION, episode_seed


def returns(policy: fnrl.Policy, at_random: str | None, episodes: int) -> dict[str, np.ndarray]:
    env, generator = simple_adversary_v3.parallel_env(continuous_actions=True), np.random.default_rng(0)
    totals = {name: np.zeros(episodes) for name in env.possible_agents}
    for episode in range(episodes):
        observations, _ = env.reset(seed=episode_seed(0, EVALUATION, 0, episode))
        while env.agents:
            actions, _ = policy.act(observations, policy.initial_carry())
            actions |= {
                name: generator.random(5, np.float32) for name in actions if name.split("_")[0] == at_random
            }
            observations, rewards, *_ = env.step(actions)
            for name, reward in rewards.items():
                totals[name][episode] += reward
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--episodes", type=int, default=200)
    arguments = parser.parse_args()
    policy = fnrl.load_policy(arguments.folder)
    trained = returns(policy, None, arguments.episodes)
    for side in ("adversary", "agent"):
        ours, chance = trained[f"{side}_0"], returns(policy, side, arguments.episodes)[f"{side}_0"]
        error = (ours - chance).std() / len(ours) ** 0.5
        print(f"{side}: trained {ours.mean():.1f}, random {chance.mean():.1f}, standard error {error:.1f}")


if __name__ == "__main__":
    main()
