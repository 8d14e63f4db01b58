"""Runs PPO, MAPPO or SAC, with memory, masks or an action of several parts, in fnrl and in torch."""

import jax
import numpy as np
import torch
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, flatdim

import fnrl
from fnrl import testing
from fnrl.networks.network import weights_of
from fnrl.spaces.tasks import Team
from tests.batches import random_batch
from tests.parity.pair import Pair, agent_and_settings, layer_map, networks, tensors
from tests.parity.reference.choices import ChoosingSAC, encoded
from tests.parity.reference.rollouts import RolloutPPO


def parts_of(space):
    if isinstance(space, Dict):
        return [part for own in space.values() for part in parts_of(own)]
    return [Discrete(n) for n in space.nvec] if isinstance(space, MultiDiscrete) else [space]


def as_the_envs(space, each):
    """From an iterator over the parts' actions."""
    if isinstance(space, Dict):
        return {key: as_the_envs(own, each) for key, own in space.items()}
    return np.stack([next(each) for _ in space.nvec], -1) if isinstance(space, MultiDiscrete) else next(each)


def rows_of_one(generator, observations, actions, shape, dtype):
    """The same rows for fnrl and for torch. A mask is a part of the observation, and allows the action."""
    parts, masked = parts_of(actions), isinstance(observations, Dict)
    each = [
        random_batch(generator, observations["seen"] if masked else observations, p, shape, dtype)
        for p in parts
    ]
    batch = each[0]._replace(action=as_the_envs(actions, (own.action for own in each)))
    rows = batch._asdict() | {"actions": [own.action for own in each], "following": batch.next_observation}
    rows |= {"mask": None, "next_mask": None, "valid": np.ones(shape, bool)}
    if masked:
        taken = [
            np.eye(p.n)[own.action - p.start] for p, own in zip(parts, each, strict=True) if hasattr(p, "n")
        ]
        taken = np.concatenate(taken, -1) > 0
        mask, next_mask = (taken | (generator.random((2, *taken.shape)) < 0.5)).astype(np.int8)
        rows |= {"mask": mask, "next_mask": next_mask}
        rows["observation"] = np.concatenate([mask, batch.observation], -1)
        rows["following"] = np.concatenate([next_mask, batch.next_observation], -1)
        batch = batch._replace(
            observation={"action_mask": mask, "seen": batch.observation},
            next_observation={"action_mask": next_mask, "seen": batch.next_observation},
        )
    rows = tensors(rows)
    rows["encoded"] = encoded(parts, rows["actions"], rows["reward"].dtype)
    return batch, rows | {
        "state": rows["observation"],
        "next_state": rows["following"],
        "joint": rows["encoded"],
    }


class ChoicePair(Pair):
    def __init__(self, case, dtype):
        self.case, self.dtype, self.memory = case, dtype, {}
        self.agent, s = agent_and_settings(case)
        self.s = s
        self.state = jax.jit(self.agent.init)(jax.random.key(1))
        self.team = Team(case.observations, case.actions) if isinstance(case.observations, dict) else None
        names = self.team.names if self.team else [None]
        self.spaces = {n: (case.observations[n], case.actions[n]) if n else case[2:4] for n in names}
        widths = [sum(flatdim(own[0]) for own in self.spaces.values())]
        widths.append(sum(flatdim(p) for own in self.spaces.values() for p in parts_of(own[1])))
        self.shared = self.team and s.share_parameters
        view = getattr(s, "critic_input", "all")
        widths[0] = flatdim(case.settings["state_space"]) if view == "state" else widths[0]
        self.learners = [
            ChoosingSAC(s, flatdim(seen), parts_of(space))
            if case.algorithm == "sac"
            else RolloutPPO(
                s, flatdim(seen), flatdim(seen), parts_of(space), sum(map(flatdim, parts_of(space)))
            )
            if view == "own"
            else RolloutPPO(
                s, flatdim(seen), widths[0] + len(names) * bool(self.shared), parts_of(space), widths[1]
            )
            for seen, space in list(self.spaces.values())[: 1 if self.shared else None]
        ]
        for state, learner in zip(self.states(), self.learners, strict=True):
            for role, net in networks(learner).items():
                testing.to_torch(getattr(state, role), net, layer_map(net))
        self._update = jax.jit(
            lambda s, b, k, m: (*self.agent.update(s, b, k, **m), self.agent.draw_noise(k, b))
        )

    def states(self):
        if self.shared:
            state = jax.device_get(self.state)
            each = [
                state._replace(
                    **{name: own[0] for name, own in state._asdict().items() if type(own) is tuple}
                )
            ]
        else:
            each = super().states()
        return [state._replace(critic=weights_of(state.critic)) for state in each]

    def as_a_team(self, generator, batches, rows):
        """Agents leave and come back, and each critic reads all that are present."""
        for name, own in rows.items():
            valid = generator.random(own["reward"].shape) > 0.15
            truncated = batches[name].truncated.copy()
            truncated[:-1] |= ~valid[1:]
            batches[name] = batches[name]._replace(valid=valid, truncated=truncated)
            own |= tensors({"valid": valid, "truncated": truncated})
            own["observation"] = own["observation"] * own["valid"][..., None]
            own["following"] = own["following"] * (own["valid"] & ~own["terminated"])[..., None]
        joint = {
            "state": torch.cat([own["observation"] for own in rows.values()], -1),
            "next_state": torch.cat([own["following"] for own in rows.values()], -1),
            "joint": torch.cat([own["encoded"] * own["valid"][..., None] for own in rows.values()], -1),
        }
        batch = fnrl.Transition(*({name: own[i] for name, own in batches.items()} for i in range(7)))
        if self.s.critic_input == "state":
            states = generator.normal(size=(2, *joint["state"].shape[:2], 4)).astype(self.dtype)
            batch.observation["state"], batch.next_observation["state"] = states
            joint |= tensors({"state": states[0], "next_state": states[1]})
        if self.s.critic_input == "own":
            each = [
                own | {"state": own["observation"], "next_state": own["following"]} for own in rows.values()
            ]
        else:
            each = [own | joint for own in rows.values()]
        if self.shared:  # one learner, whose batch has each sample's agents side by side
            for own, identity in zip(each, torch.eye(len(each)), strict=True):
                for key in ("state", "next_state") if self.s.critic_input != "own" else ():
                    own[key] = torch.cat([own[key], identity.expand(*own["reward"].shape, -1)], -1)
            each = [jax.tree.map(lambda *agents: torch.stack(agents, 2).flatten(1, 2), *each)]
        return batch, each

    def update(self, number):
        generator = np.random.default_rng(number)
        shape = (*filter(None, [self.agent.window]), self.case.batch_size)
        both = {name: rows_of_one(generator, *own, shape, self.dtype) for name, own in self.spaces.items()}
        batches, rows = ({name: own[side] for name, own in both.items()} for side in (0, 1))
        batch, rows = self.as_a_team(generator, batches, rows) if self.team else (batches[None], [rows[None]])
        self.state, ours, noise = self._update(self.state, batch, jax.random.key(number), self.memory)
        self.memory = {"memory": ours["memory"]} if "memory" in ours else {}
        noise = tensors(noise)
        if self.case.algorithm == "sac":
            noises = [noise]
        elif self.shared:
            noises = [[noise[0].flatten(1)]]
        else:
            noises = [[own] for group in noise for own in group.unbind(-1)] if self.team else [[noise]]
        reports = [
            learner.update(own, *n) for learner, own, n in zip(self.learners, rows, noises, strict=True)
        ]
        theirs = {key: sum(report[key] for report in reports) / len(reports) for key in reports[0]}
        return {key: ours[key] for key in theirs}, theirs
