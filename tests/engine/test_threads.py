"""The helpers of a team, and the sorts and products that are split among them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from protoclust._engine import isa as engine
from protoclust._engine.threads import make_team


@pytest.mark.parametrize("n_jobs", [1, 5])
@pytest.mark.parametrize("n_keys", [1, 100, 4096, 4097, 300_001])
def test_counting_sort_is_stable(isa, many_threads, n_jobs, n_keys):
    rng = np.random.default_rng(n_keys)
    sort = engine.kernels.CountingSort(30_000, n_keys, make_team(n_jobs, 1e9))
    for count in (30_000, 0, 1, 9001):
        keys = (n_keys - 1 - n_keys * rng.random(count) ** 3 // 1).astype(np.int32)
        sort.sort_array(keys)
        assert_array_equal(sort.order_array[:count], np.argsort(keys, kind="stable"))
        assert_array_equal(sort.start_array, np.r_[0, np.bincount(keys, None, n_keys).cumsum()])
    with pytest.raises(ValueError, match="30000"):
        sort.sort_array(np.zeros(30_001, np.int32))


@pytest.mark.parametrize("n_jobs", [1, 2, 3, 5])
def test_merge_sort_is_stable(isa, many_threads, n_jobs):
    rng = np.random.default_rng(0)
    for count in (0, 1, 512, 513, 1537, 5001):
        keys = rng.choice(np.r_[np.nan, np.inf, rng.normal(size=200)], count)
        for given in (keys, np.sort(keys), -np.sort(keys)):
            order = engine.kernels.sort_order(given, make_team(n_jobs, 1e9))
            assert_array_equal(order, np.argsort(given, kind="stable"))


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 0, 3), (0, 4, 3), (67, 33, 31), (130, 200, 97)])
def test_a_product_has_the_same_bits_on_any_threads(isa, many_threads, shape):
    (n, depth, width), rng = shape, np.random.default_rng(0)
    left, right = (rng.standard_normal(size, np.float32) for size in [(n, depth), (depth, width)])
    found = engine.kernels.multiply(left, right, make_team(1, 0))
    assert_allclose(found, left.astype(float) @ right, atol=1e-4)
    strided = left.T.copy().T, right[::-1, ::-1].copy()[::-1, ::-1]
    assert_array_equal(engine.kernels.multiply(*strided, make_team(5, 1e9)), found)


def sort_on(helpers):
    keys = np.arange(5000.0)[::-1].copy()
    assert_array_equal(engine.kernels.sort_order(keys, engine.kernels.Team(4, helpers)), keys)


def test_helpers_go_back_to_the_pool_and_come_again():
    with ThreadPoolExecutor(3) as pool:
        stays = []
        helpers = engine.kernels.Helpers(3, lambda *call: stays.append(pool.submit(*call)))
        for _ in range(2):
            sort_on(helpers)
            assert stays
            while stays:
                stays.pop().result(30)


def test_a_team_works_alone_if_no_thread_can_start():
    attempts = []

    def refuse(*call):
        attempts.append(call)
        raise RuntimeError("can't start new thread")

    sort_on(engine.kernels.Helpers(3, refuse))
    assert len(attempts) == 1


def test_ctrl_c_while_a_helper_is_submitted():
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sort_on(engine.kernels.Helpers(3, interrupt))
