import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from relive.base.peers import Peers
from relive.learners.minibatches import Minibatch, Plan, minibatches
from relive.learners.rollout import link, padded
from relive.policies.actor_critic import Memory


@given(
    st.integers(1, 4), st.integers(1, 9), st.integers(1, 40), st.floats(0, 0.6), st.integers(0, 99)
)
def test_sequences_reach_the_memory_as_they_were_played(envs, length, batch_size, ending, seed):
    rng, size = np.random.default_rng(seed), 12 * envs
    env_ids, ended = np.arange(size) % envs, rng.random(size) < ending
    first = np.concatenate([np.zeros(envs, bool), ended[:-envs]])
    memory, features = Memory(2, 3).requires_grad_(False), torch.randn(size, 2)
    before, after = torch.randn(size, 3), torch.zeros(size, 3)
    for row in range(size):
        if row >= envs:
            before[row] = after[row - envs] * (not first[row])
        after[row] = memory.cell(features[row], before[row])
    numbers = [rng.standard_normal(size, "f") for _ in range(5)]
    rows = Minibatch(np.arange(size), *numbers, before.numpy())
    plan = Plan(1, size, batch_size, length, normalize_advantages=False)

    batches = list(minibatches(rows, link(env_ids, first, ended, envs), plan, rng, Peers()))
    assert len({batch.opens.shape for batch in batches}) == 1
    assert sorted(np.concatenate([batch.obs[batch.weight > 0] for batch in batches])) == list(
        range(size)
    )
    for batch in batches:
        real = batch.weight > 0
        assert batch.weight.sum() == pytest.approx(1)
        assert real.sum() <= max(batch_size, length)
        found = memory.unroll(
            features[batch.obs], torch.tensor(batch.memory), torch.tensor(batch.opens)
        )
        np.testing.assert_allclose(found[real, 2:], after[batch.obs[real]], atol=1e-5)


def test_padding_leaves_few_lengths_and_adds_little():
    lengths = [len(padded(np.arange(count))) for count in range(1, 1025)]
    assert len(set(lengths)) == 36
    assert all(count <= length <= 1.25 * count for count, length in enumerate(lengths, 1))
    assert padded(np.arange(9)).tolist() == [*range(9), 0]
