"""Every distribution against the full enumeration of its actions."""

import itertools
import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.actions import Choose
from relive.actions.build import distribution, parameter_count
from relive.base import nested
from relive.base.errors import UsageError


def normalised(weighted):
    total = sum(weight for _, weight in weighted)
    return [(action, weight / total) for action, weight in weighted]


def product(laws, pack):
    rows = itertools.product(*laws)
    return [(pack([a for a, _ in row]), math.prod(p for _, p in row)) for row in rows]


def law(space, logits):
    """Every (action, probability), straight from the definitions. `logits` is an iterator."""
    if isinstance(space, Discrete):
        return normalised([(space.start + i, math.exp(next(logits))) for i in range(space.n)])
    if isinstance(space, MultiDiscrete):
        pairs = zip(space.nvec.flat, space.start.flat, strict=True)
        entries = [Discrete(n, start=start) for n, start in pairs]
        return product([law(e, logits) for e in entries], lambda a: np.reshape(a, space.shape))
    if isinstance(space, MultiBinary):
        bits = [normalised([(0, 1), (1, math.exp(next(logits)))]) for _ in range(space.n)]
        return product(bits, np.array)
    if isinstance(space, Tuple):
        return product([law(part, logits) for part in space], tuple)
    if isinstance(space, Dict):
        laws = [law(part, logits) for part in space.values()]
        return product(laws, lambda values: dict(zip(space, values, strict=True)))
    weights, subs = [], []
    for _ in range(space.n):
        weights.append(math.exp(next(logits)))
        subs.append(None if space.sub_action is None else law(space.sub_action, logits))
    choices = []
    arrange = itertools.permutations if space.ordered else itertools.combinations
    for items in arrange(range(space.n), space.k):
        weight = math.prod(weights[i] for i in items)
        for turn in range(space.k if space.ordered and weight else 0):
            weight /= sum(w for i, w in enumerate(weights) if i not in items[:turn])
        choices.append((np.array(items), weight))
    if space.sub_action is None:
        return normalised(choices)
    return [
        ({"items": items, "sub_actions": values}, p * q)
        for items, p in normalised(choices)
        for values, q in product([subs[i] for i in items], nested.stack)
    ]


def batched(value, rows):
    return nested.apply(lambda leaf: torch.tensor(np.array([leaf] * rows)), value)


def as_rows(action):
    columns = [leaf.reshape(len(leaf), -1) for leaf in nested.leaves(action)]
    return [tuple(row) for row in torch.cat(columns, 1).tolist()]


def check_against(expected, space, logits, mask=None, *, joint_mode=True, draws=0):
    actions = nested.apply(torch.tensor, nested.stack([action for action, _ in expected]))
    chances = torch.tensor([p for _, p in expected], dtype=torch.float64)
    possible = nested.take(actions, chances > 0)
    logits = torch.tensor(logits, dtype=torch.float64, requires_grad=True)

    def build(rows):
        masks = None if mask is None else batched(mask, rows)
        return distribution(space, logits.expand(rows, -1), masks)

    positive = chances[chances > 0]
    policy = build(len(positive))
    torch.testing.assert_close(policy.log_prob(possible), positive.log())
    entropy = positive @ policy.entropy(possible)  # Exact, or an estimate without bias.
    torch.testing.assert_close(entropy, -positive @ positive.log())
    assert (
        torch.autograd.grad(entropy + policy.log_prob(possible).sum(), logits)[0].isfinite().all()
    )
    chance_of = dict(zip(as_rows(actions), chances.tolist(), strict=True))
    if joint_mode:
        assert chance_of[as_rows(build(1).mode())[0]] == pytest.approx(chances.max().item())
    torch.manual_seed(0)
    samples = as_rows(build(draws or 50).sample())
    assert all(chance_of[sample] > 0 for sample in samples)
    for row, chance in chance_of.items() if draws else ():
        assert abs(samples.count(row) - draws * chance) < 5 * math.sqrt(draws * chance) + 2


SPACES = [
    Discrete(4, start=-2),
    MultiDiscrete([[2, 3], [1, 4]], start=[[1, 0], [5, -1]]),
    MultiBinary(3),
    Choose(6, 3),
    Choose(3, 3),
    Choose(5, 3, ordered=True),
    Choose(4, 2, Discrete(3, start=1)),
    Choose(3, 2, Discrete(2), ordered=True),
    Choose(3, 2, Tuple([Choose(3, 2), MultiBinary(1)])),
    Dict(b=Tuple([Discrete(2), Choose(3, 2)]), a=MultiDiscrete([2, 2])),
]


def has_joint_mode(space):
    return not (isinstance(space, Choose) and space.ordered and space.sub_action is not None)


@pytest.mark.parametrize("space", SPACES, ids=repr)
def test_matches_enumeration_and_samples_in_proportion(space):
    logits = np.random.default_rng(0).normal(size=parameter_count(space))
    expected = law(space, iter(logits))
    check_against(expected, space, logits, joint_mode=has_joint_mode(space), draws=10_000)


@settings(max_examples=40)
@given(st.data(), st.integers(1, 5), st.booleans(), st.sampled_from([0.1, 2, 40]))
def test_masked_choices_match_enumeration(data, n, ordered, scale):
    k = data.draw(st.integers(1, min(n, 3)))
    rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
    items = rng.permutation(n) < rng.integers(k, n + 1)
    subs = rng.permuted(np.arange(2) < rng.integers(1, 3, (n, 1)), axis=1)
    space = Choose(n, k, Discrete(2), ordered=ordered)
    logits = rng.normal(scale=scale, size=(n, 3))
    expected = law(space, np.where(np.c_[items, subs], logits, -np.inf).flat)
    mask = {"items": items, "sub_actions": subs & items[:, None]}
    check_against(expected, space, logits.ravel(), mask, joint_mode=not ordered)


@pytest.mark.parametrize(
    "mask",
    [
        (np.int8([0, 1]), np.int8([1, 0, 1])),
        np.float32([0, 1, 1, 0, 1]),
        np.array([[False, True, True], [True, False, True]]),
    ],
    ids=["tuple", "joined", "padded"],
)
def test_every_form_of_a_multi_discrete_mask(mask):
    space, logits = MultiDiscrete([2, 3]), np.arange(5.0)
    check_against(law(space, iter([-np.inf, 1, 2, -np.inf, 4])), space, logits, mask)


def test_multi_binary_masks_forbid_or_force_a_bit():
    space, logits = MultiBinary(2), [3.0, 0.0]
    check_against([(np.array([0, bit]), 0.5) for bit in (0, 1)], space, logits, np.array([0, 1]))
    check_against([(np.array([1, 0]), 1.0)], space, logits, np.array([0, 1, 1, 0]))


@pytest.mark.parametrize("mask", [([0, 1],), {"1": [0, 1]}, {1: [0, 1]}])
def test_a_tuple_mask_may_leave_parts_out(mask):
    policy = distribution(Tuple([Box(0, 1), Discrete(2)]), torch.zeros(9, 3), batched(mask, 9))
    assert policy.sample()[1].tolist() == [1] * 9


def test_a_table_masks_by_earlier_choices():
    space = Dict([("unit", Discrete(2, start=5)), ("verb", Discrete(2)), ("on", Choose(3, 2))])
    verbs, targets = np.array([[1, 1], [0, 1]]), np.array([[[1, 1, 1]], [[1, 0, 1]]])
    pairs = [[0, 1], [0, 2], [1, 2]]
    rows = [(5, verb, pair, 1 / 12) for verb in (0, 1) for pair in pairs] + [(6, 1, [0, 2], 1 / 2)]
    expected = [({"unit": u, "verb": v, "on": np.array(on)}, p) for u, v, on, p in rows]
    mask = {"verb": verbs, "on": targets}
    check_against(expected, space, np.zeros(7), mask, joint_mode=False, draws=2000)


def test_a_table_works_between_the_entries_of_a_multi_discrete():
    pairs = [(np.array(pair), 1 / 6) for pair in itertools.permutations(range(3), 2)]
    check_against(pairs, MultiDiscrete([3, 3]), np.zeros(6), (np.ones(3), 1 - np.eye(3)))


def test_numbers_worked_out_by_hand():
    logits = torch.tensor([[0.4, 0.2, 0.1, 0.1, 0.1, 0.05, 0.05]] * 2).log()
    items = torch.tensor([[0, 1], [1, 0]])
    for ordered, chances, count in [(False, [0.20915] * 2, 189), (True, [0.13333, 0.1], 378)]:
        policy = distribution(Choose(7, 2, ordered=ordered), logits)
        assert policy.log_prob(items).exp().tolist() == pytest.approx(chances, abs=1e-5)
        uniform = distribution(Choose(7, 2, Discrete(3), ordered=ordered), torch.zeros(1, 28))
        assert uniform.entropy().item() == pytest.approx(math.log(count))


def test_the_gradient_of_an_unordered_entropy_is_exact():
    space, logits = Choose(5, 3, Discrete(2)), torch.linspace(0, 9, 15).sin().double()[None]
    mask = torch.tensor([[1, 1, 0, 1, 1]])
    logits.requires_grad_()
    assert torch.autograd.gradcheck(lambda z: distribution(space, z, mask).entropy(), logits)


@pytest.mark.parametrize(("n", "k"), [(50, 5), (400, 200)])
def test_large_choices_and_extreme_logits_stay_exact(n, k):
    uniform = distribution(Choose(n, k), torch.full((3, n), 7.0))
    expected = pytest.approx([math.log(math.comb(n, k))] * 3, rel=1e-5)
    assert uniform.entropy().tolist() == expected
    assert (-uniform.log_prob(uniform.sample())).tolist() == expected
    certain = distribution(Choose(n, k), -1000.0 * torch.arange(n)[None])
    assert certain.sample().tolist() == [list(range(k))]
    assert certain.entropy().item() == pytest.approx(0, abs=1e-6)


def test_box_parts_are_normal():
    torch.manual_seed(0)
    mean, log_std = torch.tensor([1.0, -2.0]).expand(4000, 2), torch.tensor([-1.0, 0.5])
    policy = distribution(Box(-1, 1, (2, 1)), mean, log_std=log_std)
    normal, sample = torch.distributions.Normal(mean, log_std.exp()), policy.sample()
    torch.testing.assert_close(policy.log_prob(sample), normal.log_prob(sample[..., 0]).sum(1))
    torch.testing.assert_close(policy.entropy(), normal.entropy().sum(1))
    torch.testing.assert_close(policy.mode()[..., 0], mean)
    torch.testing.assert_close(sample.std(0)[:, 0], log_std.exp(), rtol=0.05, atol=0)


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (Discrete(2), [0, 0], "action_mask leaves no legal action"),
        (Discrete(2), [1, 1, 1], r"shape \(2,\), not \(3,\)"),
        (MultiDiscrete([2, 3]), [1, 1, 0, 0, 0], "no legal action"),
        (MultiDiscrete([2, 3]), [1, 1], "joined into 5"),
        (Choose(3, 2), [0, 1, 0], "fewer legal items than the 2"),
        (Choose(2, 2, Discrete(2)), {"sub_actions": [[1, 1], [0, 0]]}, "sub_actions.*no legal"),
        (Dict(move=Discrete(2)), {"moves": [1, 1]}, "Did you mean 'move'"),
        (Dict(move=Discrete(2)), [1, 1], "must be a dict"),
        (Dict(move=Box(0, 1)), {"move": [1]}, "mask of a Box"),
        (Dict({"verb": Discrete(3), "on": Discrete(2)}), {"on": np.ones((3, 2))}, "sorts the keys"),
    ],
)
def test_a_bad_mask_is_named(space, mask, message):
    with pytest.raises(UsageError, match=message):
        distribution(space, torch.zeros(1, parameter_count(space)), batched(mask, 1)).sample()


def test_a_bad_space_or_width_is_named():
    with pytest.raises(UsageError, match="Text"):
        parameter_count(Tuple([Text(3)]))
    with pytest.raises(UsageError, match=r"\(batch, 28\)"):
        distribution(Choose(7, 2, Discrete(3)), torch.zeros(1, 7))
