import numpy as np
import pytest
from scipy.spatial.distance import pdist

import bisim_gym as bg
from bisim_gym.abstraction.row_distances import compute_row_distances
from bisim_gym.mdp.reachability import relabel_columns


@pytest.mark.parametrize("norm", ["chebyshev", "cityblock"])
@pytest.mark.parametrize("n_columns", [5, 200])
def test_distances_match_scipy_despite_duplicate_entries(norm, n_columns):
    matrix = bg.garnet(400, 1, 12).transitions
    rows = relabel_columns(matrix, np.arange(400) % n_columns, n_columns)
    expected = pdist(rows.toarray(), norm)
    assert compute_row_distances(rows, norm) == pytest.approx(expected, abs=1e-14)
