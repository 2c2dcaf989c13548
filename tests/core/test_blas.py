from threadpoolctl import threadpool_info, threadpool_limits

from offstat.core.blas import one_blas_thread


def threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_the_limit_lasts_until_its_last_user_has_finished():
    with threadpool_limits(2, "blas"):
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert threads() == [1] * len(before)
        assert threads() == before
