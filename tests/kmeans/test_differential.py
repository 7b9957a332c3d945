import pytest

from tests.kmeans import differential


@pytest.mark.parametrize("first", range(0, 2000, 500))
def test_a_slice_of_the_differential_run(first):
    for seed in range(first, first + 500):
        differential.check(seed)
