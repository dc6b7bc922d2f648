import numpy as np

import bisim_gym as bg


def test_text_shows_no_outcomes_for_a_masked_action():
    env = bg.TabularEnv(bg.MDP(np.ones((1, 2, 1)), [[-np.inf, 3]], 0.9), render_mode="ansi")
    env.reset(seed=0)
    assert env.render() == "state 0 of 1\n  action 0: masked\n  action 1: reward 3, next 0 (100%)\n"
