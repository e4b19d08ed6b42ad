"""The summary of `nsgate plan` has a meaning for each verb that a plan can show."""

from nsgate.admin.plan.summary import MEANINGS, Verb


def test_every_action_of_a_plan_is_explained():
    assert MEANINGS.keys() == set(Verb)
