import numpy as np

from fnrl.envs.host.action_log import ActionLog


def note(log, steps):
    for step in steps:
        log.note(np.array([step, -step]))


def test_each_copy_gets_the_actions_of_its_own_episode():
    log = ActionLog()
    note(log, range(1, 6))
    log.keep_last(4)
    assert (log.of_episode(0, 4), log.of_episode(1, 2), log.of_episode(1, 0)) == ([2, 3, 4, 5], [-4, -5], [])


def test_restored_actions_come_first_until_their_episode_ends():
    log = ActionLog()
    log.restore(0, 2, [8, 9])
    note(log, (1, 2))
    assert log.of_episode(0, 4) == [8, 9, 1, 2]
    log.end_episode(0)
    note(log, (3,))
    assert log.of_episode(0, 1) == [3]


def test_an_endless_episode_keeps_the_same_last_actions_across_a_resume(monkeypatch):
    monkeypatch.setattr("fnrl.envs.host.action_log.LONGEST_REPLAY", 3)
    unbroken = ActionLog()
    note(unbroken, range(1, 6))
    resumed = ActionLog()
    resumed.restore(0, 5, unbroken.of_episode(0, 5))
    for log in (unbroken, resumed):
        note(log, (6,))
        assert log.of_episode(0, 6) == [4, 5, 6]
