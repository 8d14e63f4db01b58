"""The keywords of `fnrl.sac` and its kin, for editors and type checkers. A test holds them to the configs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypedDict

from gymnasium import Space

Code = str | Callable[..., object]
Torso = Literal["mlp", "batch_norm", "batch_renorm", "residual", "residual_batch_norm", "hyperspherical"]


class Network(TypedDict, total=False):
    hidden: Sequence[int]
    critic_hidden: Sequence[int] | None
    activation: Literal["relu", "tanh", "elu", "silu"]
    layer_norm: bool
    critic_layer_norm: bool | None
    torso: Torso
    critic_torso: Torso | None
    critic_dropout: float
    batch_norm_momentum: float
    renorm_warmup: int
    unit_weights: bool
    init: Literal["torch", "xavier", "small_head", "small_actor_head", "orthogonal"]
    action_layer: int | None
    conv_channels: Sequence[int]
    conv_style: Literal["strided", "drq", "nature", "impala", "minatar"]
    conv_dense: int | None
    grid_images: bool
    image_features: int | None
    shared_encoder: bool | None
    memory: Literal["none", "rnn", "gru", "lstm"] | Code
    memory_size: int
    encoder: Sequence[int]
    encoder_activation: bool
    bypass: bool
    previous_action: bool
    previous_reward: bool
    actor: Code | None
    critic: Code | None
    compute_dtype: Literal["float32", "bfloat16"]
    matmul_precision: Literal["default", "high", "highest"]


class Agent(Network, total=False):
    extra: Mapping[str, float]
    wrapper: Code | None
    kwargs: Mapping[str, object]
    reset_every: int | None
    reset_networks: Sequence[str]
    critic_lr: float
    optimizer: Code | None
    adam_beta1: float
    adam_beta2: float
    adam_epsilon: float
    max_grad_norm: float | None
    critic_weight_decay: float
    weight_decay_mode: Literal["decoupled", "coupled"]
    lr_schedule: Literal["constant", "linear", "cosine"]
    lr_schedule_updates: int | None
    lr_final_fraction: float
    gamma: float
    reward_scale: float
    normalize_observations: bool
    normalize_rewards: bool
    return_bound: float | None
    critic_loss: Code | None


class Actor(Agent, total=False):
    actor_lr: float
    actor_weight_decay: float
    actor_loss: Code | None


class TD(Agent, total=False):
    tau: float
    target_every: int | None
    n_step: int
    sequence_length: int
    burn_in: int
    random_shift: int


class Head(Agent, total=False):
    critic_head: Literal["scalar", "quantile", "categorical"]
    quantiles: int
    atoms: int
    value_min: float
    value_max: float


class OffPolicy(Actor, TD, Head, total=False):
    critics: int
    huber_loss: bool
    dropped_quantiles: int
    target_q: Literal["min", "mean", "subset"]
    subset_size: int
    actor_q: Literal["min", "mean", "first"]
    target_critic: bool
    policy_delay: int
    actor_first: bool
    lr_schedule_counts: Literal["updates", "own_steps"]
    noise: Literal["gaussian", "held", "pink", "ou"]
    critic_loss_weight: float
    pre_tanh_penalty: float


class SAC(OffPolicy, total=False):
    alpha: float
    tune_alpha: bool
    alpha_lr: float
    target_entropy: float | None
    target_entropy_per_dimension: float
    alpha_loss_factor: Literal["log_alpha", "alpha"]
    log_std_min: float
    log_std_max: float
    soft_log_std: bool
    clip_mean: float | None
    tanh_epsilon: float
    deterministic: bool


class TD3(OffPolicy, total=False):
    target_actor: bool
    target_noise: float
    target_noise_clip: float
    noise_scale: float
    noise_scale_min: float | None
    noise_decay_updates: int | None
    noise_final_fraction: float
    smooth_actor: bool
    bc_alpha: float | None
    actor_bc_weight: float | None
    critic_bc_weight: float | None
    ou_theta: float
    action_output: Literal["tanh", "softmax"]
    gumbel_temperature: float


class PPO(Actor, total=False):
    rollout_length: int
    epochs: int
    minibatch_size: int | None
    minibatches: int
    gae_lambda: float
    clip_range: float | None
    entropy_weight: float
    value_weight: float
    normalize_advantages: bool
    normalize_values: bool
    value_clip: float | None
    target_kl: float | None
    adaptive_kl: float | None
    box_policy: Literal["clipped", "tanh"]
    shards: int
    sequence_length: int
    initial_log_std: float


class Q(Agent, total=False):
    dueling: bool
    epsilon_start: float
    epsilon_final: float
    epsilon_decay_updates: int


class DQN(Q, TD, Head, total=False):
    huber_loss: bool
    double: bool
    noisy: bool
    noisy_sigma: float
    munchausen: bool
    munchausen_temperature: float
    munchausen_weight: float
    munchausen_clip: float


class PQN(Q, total=False):
    rollout_length: int
    epochs: int
    minibatches: int
    td_lambda: float
    shards: int
    sequence_length: int


class Joint(Q, total=False):
    state_space: Space | None
    share_parameters: bool


class VDN(Joint, total=False):
    tau: float
    target_every: int | None
    double: bool
    td_lambda: float
    sequence_length: int
    burn_in: int


class QMIX(VDN, total=False):
    mixer_input: Literal["state", "observations"]
    mixer_size: int
    hypernetwork_size: int


class PQNVDN(PQN, Joint, total=False):
    pass


class MultiAgent(TypedDict, total=False):
    state_space: Space | None
    critic_input: Literal["all", "state", "own", "pooled"]
    other_actions: Literal["replay", "policy"]
    share_parameters: bool


class MASAC(SAC, MultiAgent, total=False):
    pass


class MATD3(TD3, MultiAgent, total=False):
    pass


class MAPPO(PPO, MultiAgent, total=False):
    pass
