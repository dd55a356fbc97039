from mediastorm.server.history import RateHistory


def samples(*seen):
    """Each is a time, and the messages that have arrived and are done, of 250 records each."""
    history = RateHistory()
    for time, arrived, done in seen:
        lag = None if arrived is None else arrived - done
        figures = {"arrived": arrived, "done": done, "lag": lag, "lag_records": lag and 250 * lag, "freshness": 0}
        history.add(
            {"time": time, "collections": [{"name": "a", "read": 250 * done, "indexed": 250 * done, **figures}]}
        )
    return [(one["arrival_rate"], one["indexed_rate"], one["lag_records"]) for one in history.samples("a")]


def test_rates_are_in_records_whether_or_not_a_job_keeps_up():
    assert samples((0, 0, 0), (5, 10, 10), (10, 20, 10))[1:] == [(500, 500, 0), (500, 0, 2500)]


def test_no_rate_reaches_across_an_outage_and_old_samples_go():
    gap, first = (None, None, None), (None, None, 0)
    assert samples((0, 0, 0), (2, None, 0), (4, 8, 8), (100, 9, 9)) == [first, gap, first, gap, first]
    assert len(samples(*((time, 0, 0) for time in range(0, 2000, 10)))) == 61
