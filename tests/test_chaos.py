from benchmarks.chaos import run_chaos


def test_a_short_chaos_run_loses_no_run_and_no_cent():
    figures, faults = run_chaos(runs=40, seed=1, seconds_between_blows=2, lease_seconds=4, retry_seconds=0.2)
    assert not any(faults.values()), (figures, faults)
    assert figures["statuses"] == {"succeeded": 40}
    assert figures["attempts"]["unknown"] > 0
