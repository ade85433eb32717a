import numpy as np
import pytest

from hopstream.stages.selection import Ranks


@pytest.mark.parametrize("nodes", [1, 7, 8, 9, 4099])
@pytest.mark.parametrize("share", [0.02, 0.5, 1])
def test_a_rank_is_the_place_among_the_selected_nodes(nodes, share):
    random = np.random.default_rng(nodes)
    mask = random.random(nodes) < share
    mask[-1] = True
    selected = np.flatnonzero(mask).astype(np.uint32)
    asked = random.choice(selected, 500)
    ranks = Ranks(mask).of(asked)
    assert ranks.dtype == np.uint32
    assert ranks.tolist() == np.searchsorted(selected, asked).tolist()
