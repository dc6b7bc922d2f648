import copy
import json
import pickle
import subprocess
import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

import bisim_gym as bg
from bisim_gym.envs.rollouts import plan_rollout

UNIFORM = np.full((30, 3), 1 / 3)


def compute_features(state):
    return [state, state % 3]


def sample_features(state, rng):
    return rng.normal(state, 0.1, 2)


TABLE = np.arange(30 * 4, dtype=np.uint8).reshape(30, 2, 2)
SERIALIZABLE = ["one-hot", "linear", "image", compute_features, TABLE]


def make_env(emission="linear", **options):
    return bg.RichObservation(gym.make("Garnet-v0"), emission, **options)


def collect_observations(env):
    return bg.rollout(env, UNIFORM, episodes=2, max_steps=10, seed=0).observations


@pytest.mark.filterwarnings("error", "ignore:.*different from the unwrapped")
@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("emission", SERIALIZABLE)
def test_env_passes_check_env_and_is_rebuilt_from_its_spec(emission, noise):
    env = make_env(emission, noise=noise, seed=np.int64(4))
    check_env(env)
    rebuilt = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    expected = collect_observations(env)
    assert all(map(env.observation_space.contains, expected))
    for other in (rebuilt, copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert other.observation_space == env.observation_space
        np.testing.assert_array_equal(collect_observations(other), expected, strict=True)


def test_spec_is_rebuilt_in_a_new_process():
    env = make_env(noise=0.1, seed=2)
    script = (
        "import sys, gymnasium as gym; spec = gym.envs.registration.EnvSpec.from_json(sys.argv[1]);"
        "print(gym.make(spec).reset(seed=1)[0].tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, env.spec.to_json()])
    assert json.loads(output) == env.reset(seed=1)[0].tolist()


@pytest.mark.parametrize("emission", SERIALIZABLE)
def test_each_state_has_its_own_observation(emission):
    env = make_env(emission)
    table = env.sample_observations(range(30))
    assert len(np.unique(table, axis=0)) == 30
    log = bg.rollout(env, UNIFORM, episodes=3, seed=0)
    np.testing.assert_array_equal(log.observations, table[log.path])
    observation, info = env.reset(seed=0)
    np.testing.assert_array_equal(observation, table[info["state"]])


def test_emissions_have_their_documented_values():
    np.testing.assert_array_equal(make_env("one-hot").sample_observations(range(30)), np.eye(30))
    assert make_env(compute_features).sample_observations([7]).tolist() == [[7, 1]]
    assert make_env("image").observation_space == gym.spaces.Box(0, 255, (36, 36, 3), np.uint8)
    first, second = (make_env(seed=seed).sample_observations([0]) for seed in (0, 1))
    assert first.shape == (1, 32) and (first != second).all()


@pytest.mark.parametrize(("emission", "scale"), [("linear", 1), (np.full((30, 8), 128, "u1"), 255)])
def test_noise_has_its_standard_deviation(emission, scale):
    clean = make_env(emission).sample_observations([3]).astype(float)
    errors = make_env(emission, noise=0.1).sample_observations([3] * 2000, seed=0) - clean
    assert (errors.mean() / scale, errors.std() / scale) == pytest.approx((0, 0.1), abs=0.003)


@pytest.mark.parametrize("emission", ["image", sample_features])
def test_noise_is_seeded_and_leaves_transitions_unchanged(emission):
    ground, env = gym.make("Garnet-v0"), make_env(emission, noise=0.2)
    expected = bg.rollout(ground, lambda _: 1, episodes=3, seed=5)
    first, second = (bg.rollout(env, lambda _: 1, episodes=3, seed=5) for _ in range(2))
    np.testing.assert_array_equal(first.path, expected.path)
    np.testing.assert_array_equal(first.observations, second.observations)
    assert len(np.unique(first.observations, axis=0)) == len(first.path)


def test_tuple_states_of_a_foreign_env_are_encoded():
    env = bg.RichObservation(gym.make("Blackjack-v1"), "one-hot")
    observation, info = env.reset(seed=0)
    expected = np.ravel_multi_index(gym.make("Blackjack-v1").reset(seed=0)[0], (32, 11, 2))
    assert observation.argmax() == info["state"] == expected


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_vector_form_matches_wrapped_sub_environments(mode):
    options = {"num_envs": 3, "vectorization_mode": "sync", "max_episode_steps": 2}
    options["vector_kwargs"] = {"autoreset_mode": mode}
    actual = bg.VectorRichObservation(gym.make_vec("Garnet-v0", **options), "linear", seed=1)
    wrap = [lambda env: bg.RichObservation(env, "linear", seed=1)]
    expected = gym.make_vec("Garnet-v0", wrappers=wrap, **options)
    assert actual.observation_space == expected.observation_space
    np.testing.assert_equal(actual.reset(seed=[1, 2, 3]), expected.reset(seed=[1, 2, 3]))
    for _ in range(5):
        (*results, infos), (*targets, target_infos) = (
            e.step([0, 1, 2]) for e in (actual, expected)
        )
        np.testing.assert_equal(results, targets)
        assert infos.keys() == target_infos.keys()
        np.testing.assert_equal(*(list(i.get("final_obs", [])) for i in (infos, target_infos)))
        np.testing.assert_equal(infos["state"], target_infos["state"])


def test_vector_noise_is_seeded_over_the_native_env():
    env = bg.VectorRichObservation(gym.make_vec("Garnet-v0", 4), "image", noise=0.1)
    first, second = env.reset(seed=0)[0], env.reset(seed=0)[0]
    assert first in env.observation_space and (first == second).all()
    assert (first[0] != first[1]).any() and (env.reset()[0] != first).any()


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.FlattenObservation,
        lambda env: wrappers.TransformObservation(
            env, lambda state: np.eye(30)[state], gym.spaces.Box(0, 1, (30,), float)
        ),
        lambda env: wrappers.DtypeObservation(wrappers.FlattenObservation(env), np.float32),
        lambda env: wrappers.FlattenObservation(bg.AbstractObservation(env, np.arange(30))),
        lambda env: wrappers.ReshapeObservation(bg.RichObservation(env, "one-hot"), (5, 6)),
    ],
)
def test_observation_wrappers_keep_ground_states_and_declarations(wrap):
    ground = gym.make("Garnet-v0")
    log = bg.rollout(wrap(gym.make("Garnet-v0")), UNIFORM, episodes=3, max_steps=300, seed=0)
    assert log.n_steps == 900
    np.testing.assert_array_equal(log.observations.reshape(-1, 30), np.eye(30)[log.path])
    expected = bg.rollout(ground, UNIFORM, episodes=1).setting
    assert log.setting.sources == expected.sources


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.TransformReward(make_env(), lambda reward: 10 * reward),
        lambda env: bg.RichObservation(wrappers.TransformReward(env, abs), "linear"),
        lambda env: wrappers.FlattenObservation(wrappers.TransformReward(env, abs)),
        lambda env: wrappers.FrameStackObservation(make_env(), 2),
    ],
)
def test_other_wrappers_discard_the_measured_ranges(wrap):
    setting = bg.rollout(wrap(gym.make("Garnet-v0")), UNIFORM, episodes=1, seed=0).setting
    assert (setting.reward_range, setting.initial, setting.discount) == (None, None, 0.95)


def test_decoded_noisy_observations_are_not_ground_states():
    space = gym.spaces.Discrete(30)
    env = wrappers.TransformObservation(make_env("one-hot", noise=1), np.argmax, space)
    assert bg.rollout(env, UNIFORM, episodes=1, seed=0).schema.holds_blocks


def select_action(observation):
    return int(observation[:3].argmax())


def test_tabulated_agent_matches_its_logged_frequencies():
    env = bg.RichObservation(gym.make("Garnet-v0", n_states=5), "linear", noise=0.5)
    table = bg.tabulate_agent(select_action, env, samples=1000)
    visits = bg.prepare(bg.rollout(env, select_action, episodes=50, seed=0)).counts.visits
    np.testing.assert_allclose(visits / visits.sum(axis=1, keepdims=True), table, atol=0.07)
    with pytest.raises(ValueError, match="outermost wrapper must be RichObservation"):
        bg.tabulate_agent(select_action, wrappers.FlattenObservation(env))


def test_bound_holds_for_an_agent_on_noisy_observations():
    ground = gym.make("Garnet-v0", n_states=5, discount=0.6)
    env, mdp = bg.RichObservation(ground, "linear", noise=1), ground.unwrapped.mdp
    behavior_value = bg.performance(mdp, bg.tabulate_agent(select_action, env, samples=4000))
    for seed in range(10):
        decision = bg.improve(bg.rollout(env, select_action, episodes=20, seed=seed))
        assert 0 < decision.gain_bound <= bg.performance(mdp, decision) - behavior_value


@pytest.mark.parametrize(
    ("create_env", "message"),
    [
        (lambda: make_env("onehot"), "Did you mean 'one-hot'"),
        (lambda: make_env(noise=-1), "noise"),
        (lambda: make_env(seed=None), "seed"),
        (lambda: make_env(np.eye(29)), "29 rows"),
        (lambda: make_env(3), "must be a name"),
        (lambda: make_env(lambda state: np.nan), "finite"),
        (lambda: make_env(lambda state: [0] * state), "rectangular"),
        (lambda: make_env(lambda state: np.random.default_rng().random()), "parameter rng"),
        (lambda: make_env(lambda s, rng: [0] * (s + 1)).sample_observations([1]), "one dtype"),
        (lambda: make_env().sample_observations([30]), "from 0 to 29"),
        (lambda: bg.RichObservation(gym.make("CartPole-v1"), "image"), "must be Discrete"),
        (lambda: bg.RichObservation(gym.make_vec("Garnet-v0"), "image"), "VectorRichObservation"),
        (lambda: bg.VectorRichObservation(gym.make("Garnet-v0"), "image"), "not a vector env"),
        (
            lambda: bg.RichObservation(
                bg.AbstractObservation(gym.make("Garnet-v0"), np.arange(30) % 2), "image"
            ),
            "needs ground states",
        ),
    ],
)
def test_invalid_arguments_are_rejected(create_env, message):
    with pytest.raises(bg.ValidationError, match=message):
        create_env()


def test_action_mask_reaches_the_infos_and_the_log():
    mask = np.arange(90).reshape(30, 3) % 4 > 0
    mdp = copy.replace(bg.garnet(), action_mask=mask)
    env = bg.RichObservation(bg.TabularEnv(mdp), "linear")
    info = env.reset(seed=0)[1]
    np.testing.assert_array_equal(info["action_mask"], mask[info["state"]])
    log = bg.rollout(env, bg.uniform_policy(mdp), episodes=1, max_steps=5, seed=0)
    np.testing.assert_array_equal(log.setting.action_mask, mask)


@pytest.mark.parametrize("emission", ["one-hot", "image"])
def test_oversized_batch_is_rejected_with_its_shape(emission):
    env = bg.RichObservation(bg.TabularEnv(bg.garnet(10**5, 1, 1)), emission)
    with pytest.raises(MemoryError, match="10,000,000 observations of shape"):
        env.sample_observations(np.zeros(10**7, int))


def test_oversized_table_is_rejected_with_its_shape():
    with pytest.raises(MemoryError, match=r"emissions of shape \(30, 100000000000\)"):
        bg.RichObservation(gym.make("Garnet-v0"), np.broadcast_to(0.0, (30, 10**11)))


def test_image_table_is_copied_once():
    env, table = gym.make("Garnet-v0"), np.zeros((30, 200, 200, 3), np.uint8)
    bg.RichObservation(env, "image")  # Completes the imports.
    tracemalloc.start()
    bg.RichObservation(env, table)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 * table.nbytes


def test_large_observations_shorten_chunks_and_limit_an_episode(monkeypatch):
    env, policy = bg.RichObservation(gym.make("Garnet-v0"), "one-hot"), lambda _: 0
    expected = bg.rollout(env, policy, episodes=6, max_steps=10, seed=0).observations
    monkeypatch.setattr("bisim_gym.envs.stepping.FLUSH_BYTES", 20 * 30 * 4)
    chunks = list(plan_rollout(env, policy, 6, 10, 0).iterate_chunks())
    assert [chunk.n_steps for chunk in chunks] == [20, 20, 20]
    assert np.array_equal(np.concatenate([chunk.observations for chunk in chunks]), expected)
    monkeypatch.setattr("bisim_gym._utils.validation._get_available_memory", lambda: 10**5)
    with pytest.raises(MemoryError, match="smaller max_steps"):
        bg.rollout(env, policy, episodes=1, max_steps=1000)


def test_compiled_rollout_emits_each_state_and_splits_long_episodes(monkeypatch):
    monkeypatch.setattr("bisim_gym.envs.rollouts.CHUNK_ENTRIES", 7 * 30)
    monkeypatch.setattr(bg.TabularEnv, "step", None)
    env, keywords = make_env("one-hot", noise=0.01), {"episodes": 3, "max_steps": 20, "seed": 0}
    first, second, *_ = plan_rollout(env, UNIFORM, *keywords.values()).iterate_chunks()
    assert second.resumed and np.array_equal(second.observations[0], first.observations[-1])
    episodes = bg.rollout(env, UNIFORM, **keywords)
    assert np.array_equal(episodes.observations.argmax(axis=1), episodes.path)
    assert len(np.unique(episodes.observations, axis=0)) == 63
    dataset = bg.record(env, UNIFORM, "rich/split-v0", **keywords)
    assert np.array_equal(bg.load(dataset.id).observations, episodes.observations)
    assert np.array_equal(dataset[2].observations, episodes.observations[42:])


def test_compiled_rollout_is_no_copy_of_the_ground_rollout_with_its_seed():
    env = make_env()
    rich, ground = (bg.rollout(each, UNIFORM, episodes=3, seed=0) for each in (env, env.env))
    assert (rich.path == ground.path).mean() < 0.2
    for other, has_copies in (
        (ground, False),
        (bg.rollout(env, UNIFORM, episodes=2, seed=0), True),
    ):
        merged = bg.concatenate_episodes([rich, other])
        assert bg.check_assumptions(merged)["seeds"].failed == has_copies


def test_oversized_vector_space_is_rejected_with_its_shape():
    env = gym.make_vec("Garnet-v0", 10**6, n_states=10**5, n_actions=1, branching=1)
    with pytest.raises(MemoryError, match="1,000,000 observations of shape"):
        bg.VectorRichObservation(env, "one-hot")
