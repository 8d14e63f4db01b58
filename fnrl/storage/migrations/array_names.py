"""Renamed arrays of an agent's state. Each function takes and gives a map from names to those in the file."""

import re

Names = dict[str, str]


def into_auxiliary(names: Names) -> Names:
    """A shared encoder lay in the actor, and statistics in the critic and the normaliser."""
    moves = {}
    for name in names:
        if found := re.match(r"((?:.+\.)?)actor\.shared_encoder\.", name):
            state = found[1]
            moves[f"{state}actor.shared_encoder."] = f"{state}auxiliary.shared_encoder."
            moves[f"{state}critic_optimizer.shared_encoder."] = f"{state}auxiliary.shared_encoder_optimizer."
            moves[f"{state}critic_optimizer.critic."] = f"{state}critic_optimizer."
        if found := re.match(r"((?:.+\.)?)critic\.((?:\d+\.)?)value_scale\.", name):
            moves[found[0]] = f"{found[1]}auxiliary.value_scale.{found[2]}"
        if found := re.fullmatch(r"((?:.+\.)?)normalizer\.reward_divisor", name):
            state = found[1]
            moves[f"{state}normalizer.observations."] = f"{state}normalizer."
            moves[f"{state}normalizer."] = f"{state}auxiliary.reward_statistics."

    def moved(name: str) -> str:
        return next(
            (new + name.removeprefix(old) for old, new in moves.items() if name.startswith(old)), name
        )

    return {moved(name): stored for name, stored in names.items()}
