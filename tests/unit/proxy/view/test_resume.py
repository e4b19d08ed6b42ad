from nsgate.proxy.view.resume import Positions


def test_a_version_that_a_closed_watch_has_sent_is_not_new_to_its_twin():
    positions = Positions(lambda: 0, names_pod=True)
    with positions.watching("pods 0") as staying:
        with positions.watching("pods 0") as closing:
            closing.highest = 7
        assert [staying.is_first_to_send(version) for version in (7, 8)] == [False, True]
