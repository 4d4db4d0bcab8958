import pytest

from tests.faults.chaos.run import FAULTS, VIOLATIONS, chaos


async def test_a_short_chaos_run(tmp_path):
    tally = await chaos(tmp_path, tasks=240, seed=1, at_once=60)
    assert {name: tally[name] for name in VIOLATIONS} == dict.fromkeys(VIOLATIONS, 0)
    assert tally["tasks completed"] > 150
    assert tally["restarts"] and tally["resumes"] and tally["published tasks"]
    assert tally["fault: undecodable job"] and tally["fault: script error"]


async def test_deploys_and_a_planned_failover_cost_nothing(tmp_path):
    tally = await chaos(tmp_path, tasks=200, seed=1, at_once=60, faults=FAULTS["failovers"])
    assert {name: tally[name] for name in VIOLATIONS} == dict.fromkeys(VIOLATIONS, 0)
    assert tally["fault: promote replica"] and tally["fault: deploy worker"] and tally["tasks with side effects"]


@pytest.mark.parametrize(("without", "fault"), [("fencing", "freeze worker"), ("gap-recovery", "cut redis")])
@pytest.mark.slow
async def test_the_run_fails_without_a_safeguard(tmp_path, without, fault):
    for seed in range(4):  # A run this short may end before a fault has hit an answer.
        tally = await chaos(tmp_path, tasks=60, seed=seed, at_once=40, without=without, faults=[fault], patience=6)
        if tally["wrong answers"]:
            break
    assert tally["wrong answers"]
