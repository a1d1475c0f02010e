import numpy as np

from spoken_stereoset.stats.comparison import changes
from spoken_stereoset.stats.design import Layout
from spoken_stereoset.stats.measure import Contrast, Measure, Scale
from spoken_stereoset.stats.tables import GroupTables
from spoken_stereoset.stats.verdict import analyse


def test_an_unclear_change_quotes_the_interval_that_leaves_it_open():
    zeros = np.zeros((20, 2))
    values = GroupTables(Layout.of("ab", "cd"), range(20), zeros, zeros)
    results = analyse([Measure(Contrast("d", ("f", "m")), Scale("x", min_step=0), values)])
    [change] = changes(results, results)
    assert change.direction == "unclear"
    assert change.evidence.ci == change.difference.ci
    assert change.evidence.ci[1] > 10
