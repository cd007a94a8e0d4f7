"""Unmodified sb3-contrib QR-DQN on `two-cycle`, with rewards large beside its κ of 1. These are not its defaults."""

import torch
from sb3_contrib import QRDQN

import qcycle

SCALE, REFRESH = 100, 500

torch.set_num_threads(1)  # On so small a network, more only get in each other's way.
problem = qcycle.load("two-cycle")
agent = QRDQN(
    "MlpPolicy",
    qcycle.make_env(problem, reward_scale=SCALE),
    policy_kwargs={"n_quantiles": problem.quantiles, "net_arch": [16]},
    gamma=float(problem.discount),
    learning_rate=3e-3,
    batch_size=128,
    buffer_size=10_000,
    train_freq=1,
    target_update_interval=REFRESH,
    exploration_initial_eps=0.5,
    exploration_final_eps=0.5,
    seed=0,
)
for refresh in range(1, 21):
    agent.learn(REFRESH, reset_num_timesteps=False)
    with torch.no_grad():
        atoms = agent.quantile_net(torch.arange(len(problem.states))).transpose(1, 2)  # To (states, actions, K).
    scored = qcycle.score(problem, atoms.numpy(), reward_scale=SCALE)
    print(f"refresh {refresh:2}: plays {scored.greedy['s']}, {scored.distance:.3f} from exact phase {scored.phase}")
