"""Gumbel MCTS (Danihelka et al., 2022), for a batch of games with any number of players.

Sequential halving shares the simulations among the root's moves. Their subtrees are separate, so
one leaf of each, in every game, goes to the network together. Beyond the paper:

- Q is rescaled as if its range were at least that from a draw to a win, so that noise stays small.
- Won, drawn and lost positions are proved and no longer searched (Winands et al., 2008).
- Each visit of a move that chance follows draws an outcome anew, and its Q is their mean.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from relive.base.compiled import hot, subroutine
from relive.base.nested import Array
from relive.games.rules import OVER, Position

_CONSIDERED, _SIMULATIONS_PER_CONSIDERED = 16, 16
_VISIT_OFFSET, _VALUE_SCALE = 50.0, 0.1
_NONE = -1

_NODE = np.dtype(
    [
        ("first", "i8"),  # Its edges run from here to `end`.
        ("end", "i8"),
        ("player", "i8"),
        ("parent", "i8"),
        ("edge", "i8"),  # The one that led here.
        ("proof", "i8"),  # The plies to the end under perfect play, if its values are exact.
    ]
)
_EDGE = np.dtype(
    [
        ("action", "i8"),
        ("child", "i8"),  # None while unvisited, and always where chance follows.
        ("visits", "i8"),
        ("logit", "f8"),
        ("improved", "f8"),  # The logit plus sigma of the completed Q.
        ("q", "f8"),  # For the player who moves.
    ]
)


class Estimates(NamedTuple):
    """What a network makes of some positions. The logits of illegal actions are ignored."""

    logits: Array
    """`[positions, actions]`: log-probabilities."""
    values: Array
    """`[positions, players]`."""


class Searched(NamedTuple):
    """The result for one root."""

    action: int
    policy: Array
    """The improved policy over all actions, which is AlphaZero's target."""


Step: TypeAlias = Callable[[Position, int], Position]
Evaluate: TypeAlias = Callable[[Sequence[Position]], Estimates]


def gumbel_search(
    roots: Sequence[Position],
    step: Step,
    evaluate: Evaluate,
    simulations: int,
    *,
    win: float = math.inf,
    rng: np.random.Generator | None = None,
) -> list[Searched]:
    """Search from each root.

    Args:
        roots: Positions at which a player is to move.
        step: The position after an action.
        evaluate: Gets no position at which the game is over.
        simulations: The most for each root. With none, the network's likeliest move is played.
        win: The most that a player can earn from any position on.
        rng: Draws the Gumbel noise, for training. Without it, the best move found is played.
    """
    tree = _Tree(roots, step, evaluate, win)
    halvings = [_Halving(tree, root, simulations, rng) for root in range(len(roots))]
    while visits := [(one.root, edge) for one in halvings for edge in one.next_edges()]:
        tree.simulate(visits)
    return [one.result() for one in halvings]


class _Halving:
    """Sequential halving at one root. A move that was dropped may replace one that is lost."""

    def __init__(
        self, tree: "_Tree", root: int, simulations: int, rng: np.random.Generator | None
    ) -> None:
        self._tree, self.root = tree, root
        self._first, self._end = tree.nodes["first"].item(root), tree.nodes["end"].item(root)
        count = self._end - self._first
        self._noise = rng.gumbel(size=count) if rng else np.zeros(count)
        prior = tree.edges["logit"][self._first : self._end] + self._noise
        self._order = np.argsort(-prior, kind="stable")
        """Its moves, the best first. The first `_width` are still considered."""
        self._left = simulations if count > 1 else 0
        most = max(_CONSIDERED, self._left // _SIMULATIONS_PER_CONSIDERED)
        self._width = max(min(count, most, self._left), 1)
        self._edges: list[int] = []
        self._visits = self._rounds = 0

    def next_edges(self) -> list[int]:
        """Those to visit once more. None when the search is done."""
        if not self._left or self._tree.is_solved(self.root):
            return []
        self._edges = self._tree.unproved(self._edges)
        if not (self._visits and self._edges):
            self._begin_round()
        edges = self._edges[: self._left]
        self._visits, self._left = self._visits - 1, self._left - len(edges)
        return edges

    def _begin_round(self) -> None:
        if self._rounds:
            self._rank()
            self._width = max(self._width // 2, 2)
        while not (
            edges := self._tree.unproved((self._first + self._order[: self._width]).tolist())
        ):
            self._width += 1
        rounds_left = max(math.floor(math.log2(self._width)), 1)
        self._edges, self._visits = edges, max(self._left // (rounds_left * len(edges)), 1)
        self._rounds += 1

    def _rank(self) -> None:
        scores = self._tree.improved_logits(self.root) + self._noise
        kept, dropped = np.split(self._order, [self._width])
        order = np.concatenate([kept[np.argsort(-scores[kept], kind="stable")], dropped])
        self._order = order[np.argsort(np.isinf(scores[order]), kind="stable")]

    def result(self) -> Searched:
        tree, actions = self._tree, self._tree.edges["action"][self._first : self._end]
        self._rank()
        best, logits = self._order[0], tree.improved_logits(self.root)
        if tree.is_solved(self.root):
            best = _best_proved(tree.nodes, tree.edges, self.root) - self._first
        policy = np.zeros(len(tree.positions[self.root].legal))
        policy[actions] = np.exp(logits - logits.max())
        return Searched(int(actions[best]), policy / policy.sum())


class _Tree:
    """The trees of all games. The roots are the first nodes, and only legal moves have edges.

    `returns` is `[nodes, 3, players]`: the rewards on the way into a node, its values, and the
    returns of the latest simulation through it.
    """

    def __init__(
        self, roots: Sequence[Position], step: Step, evaluate: Evaluate, win: float
    ) -> None:
        self._step, self._evaluate, self._win = step, evaluate, win
        self.positions: list[Position] = []
        self.nodes, self.edges = np.empty(0, _NODE), np.empty(0, _EDGE)
        self._returns = np.empty((0, 3, len(roots[0].rewards)))
        self._outcomes: dict[tuple[object, ...], int] = {}
        self._edge_count = 0
        self._add(list(roots), [(_NONE, _NONE, False)] * len(roots))

    def is_solved(self, node: int) -> bool:
        """Whether its values are exact."""
        return bool(self.nodes["proof"].item(node) != _NONE)

    def unproved(self, edges: list[int]) -> list[int]:
        """Those of the edges that there is more to learn about."""
        children, proofs = self.edges["child"], self.nodes["proof"]
        return [at for at in edges if (child := children.item(at)) < 0 or proofs.item(child) < 0]

    def improved_logits(self, node: int) -> Array:
        """Of its edges."""
        _improve(self.nodes, self.edges, self._returns, node, self._win)
        return self.edges["improved"][self.nodes["first"][node] : self.nodes["end"][node]].copy()

    def simulate(self, visits: Sequence[tuple[int, int]]) -> None:
        """One simulation through each of these edges of the roots."""
        leaves, links, ends = list[Position](), list[tuple[int, int, bool]](), list[int]()
        for node, edge in visits:
            while True:
                node, edge = _descend(self.nodes, self.edges, self._returns, node, edge, self._win)
                if edge == _NONE:
                    ends.append(node)
                    break
                leaf = self._step(self.positions[node], self.edges["action"].item(edge))
                child = new = len(self.positions) + len(leaves)
                if leaf.by_chance:
                    child = self._outcomes.setdefault((edge, *leaf.appearance()), new)
                if child == new:
                    leaves.append(leaf)
                    links.append((node, edge, leaf.by_chance))
                    ends.append(new)
                    break
                node, edge = child, _NONE
        if leaves:
            self._add(leaves, links)
        _back_up(self.nodes, self.edges, self._returns, np.array(ends), self._win)

    def _add(self, leaves: list[Position], links: list[tuple[int, int, bool]]) -> None:
        """`links` has each leaf's parent and edge, and whether chance led to it."""
        start, live = len(self.positions), [leaf for leaf in leaves if leaf.player != OVER]
        self.positions += leaves
        self.nodes = _with_room(self.nodes, len(self.positions))
        self._returns = _with_room(self._returns, len(self.positions))
        rows = np.array([(leaf.player, *link) for leaf, link in zip(leaves, links, strict=True)])
        returns, logits = self._returns[start : len(self.positions)], np.zeros((0, 0))
        returns[:, 0], returns[:, 1] = [leaf.rewards for leaf in leaves], 0
        if live:
            logits, returns[rows[:, 0] != OVER, 1] = self._evaluate(live)
        legal = np.zeros(logits.shape, bool)
        for row, leaf in zip(legal, live, strict=True):
            row[: len(leaf.legal)] = leaf.legal
        self.edges = _with_room(self.edges, self._edge_count + int(legal.sum()))
        tree = self.nodes, self.edges
        self._edge_count = _expand(*tree, start, self._edge_count, rows, legal, logits)


def _with_room(array: Array, size: int) -> Array:
    return array if size <= len(array) else np.resize(array, (2 * size, *array.shape[1:]))


@hot
def _expand(
    nodes: Array, edges: Array, start: int, count: int, rows: Array, legal: Array, logits: Array
) -> int:
    """Write new nodes from `start` on, and their edges from `count` on. Returns the new count.

    `legal` and `logits` have no rows for the nodes at which the game is over.
    """
    live = 0
    for row in range(len(rows)):
        node, by_chance = nodes[start + row], rows[row, 3]
        node.player, node.parent, node.edge = rows[row, 0], rows[row, 1], rows[row, 2]
        node.first, node.proof = count, 0 if node.player == OVER else _NONE
        if node.edge != _NONE and not by_chance:
            edges[node.edge].child = start + row
        if node.player != OVER:
            for action in range(legal.shape[1]):
                if legal[live, action]:
                    edge = edges[count]
                    edge.action, edge.logit = action, logits[live, action]
                    edge.child, edge.visits, edge.q = _NONE, 0, 0.0
                    count += 1
            live += 1
        node.end = count
    return count


@subroutine
def _is_proved(nodes: Array, edges: Array, edge: int) -> bool:
    child = edges[edge].child
    return bool(child != _NONE and nodes[child].proof != _NONE)


@hot
def _improve(nodes: Array, edges: Array, returns: Array, index: int, win: float) -> float:
    """Set each edge's `improved` logit, and return the largest. A proved loss gets -inf."""
    node = nodes[index]
    visits, most, weights, weighted = 0, 0, 1e-300, 0.0
    for at in range(node.first, node.end):
        edge = edges[at]
        if edge.visits:
            visits, most = visits + edge.visits, max(most, edge.visits)
            weights += math.exp(edge.logit)
            weighted += math.exp(edge.logit) * edge.q
    mixed = (returns[index, 1, node.player] + visits * weighted / weights) / (1 + visits)
    low, high, top = math.inf, -math.inf, -math.inf
    for at in range(node.first, node.end):
        edge = edges[at]
        edge.improved = edge.q if edge.visits else mixed
        low, high = min(low, edge.improved), max(high, edge.improved)
    spread = max(high - low, win if 0 < win < math.inf else 1e-8)
    scale = (_VISIT_OFFSET + most) * _VALUE_SCALE / spread
    for at in range(node.first, node.end):
        edge = edges[at]
        loses = node.proof == _NONE and edge.q <= -win and _is_proved(nodes, edges, at)
        edge.improved = -math.inf if loses else edge.logit + scale * (edge.improved - low)
        top = max(top, edge.improved)
    return top


@hot
def _descend(
    nodes: Array, edges: Array, returns: Array, index: int, edge: int, win: float
) -> tuple[int, int]:
    """Down to an edge without a child, or to a proved node. With no `edge`, it selects one."""
    while nodes[index].proof == _NONE:
        if edge == _NONE:
            edge = _select(nodes, edges, returns, index, win)
        if edges[edge].child == _NONE:
            return index, edge
        index, edge = edges[edge].child, _NONE
    return index, _NONE


@subroutine
def _select(nodes: Array, edges: Array, returns: Array, index: int, win: float) -> int:
    """The edge whose share of the visits lags most behind the improved policy."""
    node, top = nodes[index], _improve(nodes, edges, returns, index, win)
    total, visits = 0.0, 1
    for at in range(node.first, node.end):
        total, visits = total + math.exp(edges[at].improved - top), visits + edges[at].visits
    best, most = node.first, -math.inf
    for at in range(node.first, node.end):
        lag = math.exp(edges[at].improved - top) / total - edges[at].visits / visits
        if lag > most:
            best, most = at, lag
    return int(best)


@hot
def _back_up(nodes: Array, edges: Array, returns: Array, ends: Array, win: float) -> None:
    """Pass each player's return up, from the nodes at which some simulations ended."""
    for end in ends:
        index = end
        while nodes[index].parent != _NONE:
            node = nodes[index]
            is_leaf = node.proof != _NONE or index == end
            for player in range(returns.shape[2]):
                below = returns[index, 1 if is_leaf else 2, player]
                returns[node.parent, 2, player] = returns[index, 0, player] + below
            edge, exact = edges[node.edge], _is_proved(nodes, edges, node.edge)
            edge.visits += 1
            found = returns[node.parent, 2, nodes[node.parent].player]
            edge.q += (found - edge.q) / (1 if exact else edge.visits)
            if exact:
                _prove(nodes, edges, returns, node.parent, win)
            index = node.parent


@subroutine
def _prove(nodes: Array, edges: Array, returns: Array, index: int, win: float) -> None:
    """Make a node's values exact, if one move is proved to win or all of them are proved."""
    node, best = nodes[index], edges[_best_proved(nodes, edges, index)]
    if best.q < win - 1e-9:
        for edge in range(node.first, node.end):
            if not _is_proved(nodes, edges, edge):
                return
    for player in range(returns.shape[2]):
        returns[index, 1, player] = returns[best.child, 0, player] + returns[best.child, 1, player]
    node.proof = nodes[best.child].proof + 1


@hot
def _best_proved(nodes: Array, edges: Array, index: int) -> int:
    """Among equals, the quickest win or the slowest loss."""
    best, top = _NONE, -math.inf
    for edge in range(nodes[index].first, nodes[index].end):
        if edges[edge].visits and _is_proved(nodes, edges, edge):
            score = edges[edge].q * (1 - 1e-9 * nodes[edges[edge].child].proof)
            if score > top:
                best, top = edge, score
    return best
