"""Trains imitation's BC with its default settings. A script, since imitation needs an environment of its own.

Usage: python _imitation_bc.py DEMONSTRATIONS.npz CHECKPOINTS.npz
"""

import sys
import tempfile
import time

import numpy as np
import torch
from gymnasium import spaces
from imitation.algorithms.bc import BC
from imitation.data.types import Transitions
from imitation.util import logger


def main(source: str, target: str) -> None:
    given = np.load(source)
    observations, actions = given["observations"].astype(np.float32), given["actions"]
    torch.set_num_threads(1)
    torch.manual_seed(int(given["seed"]))
    stops, saved = given["batches"].tolist(), []
    # BC requires infos, next observations and episode ends, and reads none of them.
    unread = np.array([{}] * len(actions)), observations, np.zeros(len(actions), bool)
    transitions = Transitions(observations, actions, *unread)

    with tempfile.TemporaryDirectory() as folder:
        trainer = BC(
            observation_space=spaces.Box(-np.inf, np.inf, observations.shape[1:]),
            action_space=spaces.Discrete(int(given["n"])) if "n" in given else spaces.Box(*given["bounds"]),
            demonstrations=transitions,
            rng=np.random.default_rng(int(given["seed"])),
            device="cpu",
            custom_logger=logger.configure(folder, []),
        )
        policy, done, start = trainer.policy, 0, time.process_time()
        layers = [*policy.mlp_extractor.policy_net[::2], policy.action_net]

        def checkpoint() -> None:
            nonlocal done
            done += 1
            if done in stops:
                entry = {"seconds": time.process_time() - start}
                for index, layer in enumerate(layers):
                    entry[f"weight{index}"] = layer.weight.detach().numpy().T.copy()
                    entry[f"bias{index}"] = layer.bias.detach().numpy().copy()
                saved.append(entry)

        trainer.train(n_batches=stops[-1], on_batch_end=checkpoint, progress_bar=False)
    stacked: dict = {key: np.array([entry[key] for entry in saved]) for key in saved[0]}
    np.savez(target, probe=policy.predict(observations[:200], deterministic=True)[0], **stacked)


if __name__ == "__main__":
    main(*sys.argv[1:])
