from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info, threadpool_limits

from offstat.core.parallel import Pool


def threads(*_):
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_every_task_of_a_pool_has_one_thread_wherever_it_runs():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as executor:
        before = threads()
        for pool in Pool(1), Pool(2), Pool(executor=executor):
            assert pool.map(threads, range(3), shared=None) == [[1] * len(before)] * 3
            assert threads() == before
