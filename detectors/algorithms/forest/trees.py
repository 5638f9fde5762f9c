"""Decision trees stored in flat arrays, and their traversal."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from oddsky.detectors.algorithms.forest.growing import NODE_DTYPE, Nodes
from oddsky.detectors.parallel import compile_kernel, map_blocks
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Bounds, Shape, require_equal
from oddsky.schema.records import Floats, Indices, Mask

LeafIndices = NDArray[np.int32]
"""`[row, tree]`: the index of the real leaf that each row reaches, or SYNTHETIC_LEAF."""

SYNTHETIC_LEAF = -1
BYTES_PER_BLOCK = 2 * 1024**2
MAX_ROWS_PER_BLOCK = 512


@storable("decision_trees", synthetic_leaf=SYNTHETIC_LEAF)
class Trees:
    """The concatenated trees of a forest. A "real leaf" is one that classes its rows as real.

    Attributes:
        nodes: The nodes of all trees, as NODE_DTYPE. Child indices are relative to the tree's root.
        roots: The index in `nodes` of each tree's root.
        leaf_of_node: For a real leaf, its index among those of all trees; for other nodes, SYNTHETIC_LEAF.

    Raises:
        ValueError: If traversal could leave the arrays or fail to end.
    """

    nodes: Annotated[Nodes, Shape("node")]
    roots: Annotated[Indices, Shape(range(1, 100_001)), Bounds(0, 2**31)]
    leaf_of_node: Annotated[NDArray[np.int32], Shape("node")]

    def __post_init__(self) -> None:
        # A model file is untrusted input, and the compiled traversal checks no bounds.
        require_equal("the dtype of nodes", self.nodes.dtype, NODE_DTYPE)
        require_equal("the shape of leaf_of_node", self.leaf_of_node.shape, self.nodes.shape)
        tree_sizes = np.diff(self.roots, append=len(self.nodes))
        if len(self.roots) == 0 or self.roots[0] != 0 or tree_sizes.min() <= 0:
            raise ValueError(
                f"expected roots to increase from 0 and stay below {len(self.nodes)}, got {self.roots}"
            )
        positions = np.arange(len(self.nodes)) - self.roots.repeat(tree_sizes)
        children = self.nodes["child"].astype(np.int64)
        is_leaf = (children == positions) & (self.nodes["threshold"] == np.inf)
        is_split = (children > positions) & (children + 1 < tree_sizes.repeat(tree_sizes))
        invalid_nodes = np.flatnonzero(~(is_leaf | is_split))
        if len(invalid_nodes):
            node = invalid_nodes[0]
            raise ValueError(
                f"nodes[{node}] has child={children[node]}, so the trees loop or point outside themselves"
            )
        if self.leaf_of_node.min() < SYNTHETIC_LEAF:
            raise ValueError(
                f"expected leaf_of_node to be at least {SYNTHETIC_LEAF}, got {self.leaf_of_node.min()}"
            )

    @classmethod
    def from_nodes(cls, nodes: Sequence[Nodes], is_real_leaf: Sequence[Mask]) -> Self:
        """Concatenate trees from `grow_tree`.

        Args:
            nodes: The nodes of each tree.
            is_real_leaf: For each tree, which nodes are real leaves.
        """
        is_real = np.concatenate(is_real_leaf)
        return cls(
            nodes=np.concatenate(nodes),
            roots=np.cumsum([0, *map(len, nodes[:-1])]),
            leaf_of_node=np.where(is_real, is_real.cumsum() - 1, SYNTHETIC_LEAF).astype(np.int32),
        )

    def __len__(self) -> int:
        return len(self.roots)

    @cached_property
    def feature_count(self) -> int:
        """The minimum number of features in a row."""
        return int(self.nodes["feature"].max()) + 1

    @property
    def leaf_count(self) -> int:
        """The number of real leaves."""
        return int(self.leaf_of_node.max()) + 1

    def find_leaves(self, rows: Floats) -> LeafIndices:
        """Find the leaf that each row reaches in each tree.

        Args:
            rows: `[row, feature]` values.

        Raises:
            ValueError: If `rows` has fewer than `feature_count` columns.
        """
        row_count, column_count = rows.shape
        if column_count < self.feature_count:
            raise ValueError(f"rows must have at least {self.feature_count} features, got {column_count}")
        leaves = np.empty((row_count, len(self)), np.int32)

        def traverse_block(block: slice) -> None:
            _traverse_trees(self.nodes, self.roots, self.leaf_of_node, rows[block], leaves[block])

        block_size = int(np.clip(BYTES_PER_BLOCK // (rows.itemsize * column_count), 1, MAX_ROWS_PER_BLOCK))
        map_blocks(traverse_block, row_count, size=block_size)
        return leaves


@compile_kernel
def _traverse_trees(
    nodes: Nodes, roots: Indices, leaf_of_node: NDArray[np.int32], rows: Floats, leaves: LeafIndices
) -> None:
    # All rows descend one level at a time, with no branch to mispredict, so their memory reads overlap.
    positions = np.empty(len(rows), np.uint32)
    active_rows = np.empty(len(rows), np.uint32)
    for tree_index, root in enumerate(roots):
        tree = nodes[root:]
        for row in range(len(rows)):
            positions[row], active_rows[row] = 0, row
        active_count = len(rows)
        while active_count:
            next_count = np.uint32(0)
            for i in range(active_count):
                active_row = active_rows[i]
                position = positions[active_row]
                node = tree[position]
                is_right = rows[active_row, node["feature"]] > node["threshold"]
                positions[active_row] = node["child"] + is_right
                active_rows[next_count] = active_row
                next_count = np.uint32(next_count + (node["child"] != position))
            active_count = int(next_count)
        for row in range(len(rows)):
            leaves[row, tree_index] = leaf_of_node[root + positions[row]]
