import copy
import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mediastorm.errors import UsageError
from mediastorm.shed.algorithm.shedder import METHODS, Shedder
from mediastorm.shed.algorithm.training import fit_source, fit_task
from mediastorm.shed.bench.round_robin import round_robin
from support.shedding import coin, model_of, vote, walks


def test_risk_before_and_after_an_observation_is_as_worked_by_hand():
    # a is 1 with probability 0.75, and then the class is 1 with probability 0.9.
    model = model_of([coin("a", stay=0.75, start=(0, 1))], [vote("t", a=0.9)])
    blind, seen = (Shedder(model).step(np.array([0.0]), budget) for budget in (0, 1))
    assert (blind.decisions[0], blind.risks[0]) == (1, pytest.approx(0.75 * 0.1 + 0.25 * 0.9))
    assert (seen.decisions[0], seen.risks[0]) == (0, pytest.approx(0.1))


def test_a_cost_matrix_moves_the_decision_away_from_the_dear_mistake():
    model = model_of([coin("a")], [vote("t", cost_matrix=[[0, 1], [20, 0]], a=0.9)])
    outcome = Shedder(model).step(np.array([0.0]), 1)
    assert (outcome.decisions[0], outcome.risks[0]) == (1, pytest.approx(0.9))


def test_bayes_risk_falls_into_the_papers_pitfall_and_observational_risk_does_not():
    # Seeing `noisy` can change its task's decision. Seeing `sure` cannot, but its expected value has a low risk.
    sure = dataclasses.replace(vote("sure", sure=0.5), likelihoods=(np.array([[0.45, 0.55], [0.001, 0.999]]),))
    model = model_of([coin("sure", 0.6, (0, 1)), coin("noisy", 0.6, (0, 1))], [sure, vote("noisy", noisy=0.6)])
    assert Shedder(model, "bayes").step(np.ones(2), 0.5).observed.tolist() == [0]
    assert Shedder(model, "bff").step(np.ones(2), 0.5).observed.tolist() == [1]


@pytest.mark.parametrize(("first", "then"), [(1.0, 2), (0.0, 1)])
def test_sources_are_ranked_again_after_each_observation(first, then):
    # a = 1 settles its task, and the budget moves on to c. a = 0 leaves the task to b.
    a_settles = np.array([[0.5, 0.5], [1e-4, 1.0]])
    both = vote("both", a=0.5, b=0.8)
    both = dataclasses.replace(both, likelihoods=(a_settles, both.likelihoods[1]))
    model = model_of([coin("a", 0.6, (0, 1), cost=0.01), coin("b"), coin("c")], [both, vote("other", c=0.55)])
    assert Shedder(model).step(np.array([first, 1, 1]), 0.6).observed.tolist() == [0, then]


def test_gain_is_weighed_against_cost_and_summed_over_the_tasks_that_share_a_source():
    tasks = [vote("x", a=0.9), vote("y", b=0.8)]
    assert Shedder(model_of([coin("a"), coin("b")], tasks)).plan(1).tolist() == [0, 1]
    assert Shedder(model_of([coin("a", cost=3), coin("b")], tasks)).plan(1).tolist() == [1, 0]
    assert Shedder(model_of([coin("a"), coin("b")], [*tasks, vote("z", b=0.8)])).plan(1).tolist() == [1, 0]


def test_whole_task_shedding_reads_all_of_a_task_or_none():
    trial = walks(4, max_wait=10**6)
    shedder = Shedder(trial.model, "tasks")
    for values in trial.values[:30]:
        assert sorted(np.bincount(shedder.step(values, 0.5).observed // 4, minlength=4)) == [0, 0, 4, 4]


@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_value_that_was_shed_has_no_effect(method, ahead):
    trial = walks()
    honest, misled = Shedder(trial.model, method), Shedder(trial.model, method)
    for values in trial.values[:60]:
        expected = honest.step(values, 0.4, ahead=ahead)
        garbled = 1 - values
        garbled[expected.observed] = values[expected.observed]
        np.testing.assert_equal(misled.step(garbled, 0.4, ahead=ahead), expected)


@pytest.mark.parametrize("ahead", [False, True])
def test_a_costly_source_is_fetched_once_and_only_if_chosen(ahead):
    trial = walks()
    plain, lazy = Shedder(trial.model), Shedder(trial.model)
    for values in trial.values[:30]:
        fetched = []

        def observe(source, values=values, fetched=fetched):
            fetched.append(source)
            return values[source]

        outcome = lazy.step(np.full(12, np.nan), 0.5, costly=np.ones(12, bool), observe=observe, ahead=ahead)
        np.testing.assert_equal(outcome, plain.step(values, 0.5, ahead=ahead))
        assert fetched == outcome.observed.tolist()


def test_a_plan_changes_nothing_and_is_what_the_next_step_reads():
    trial = walks()
    shedder = Shedder(trial.model)
    for values in trial.values[:30]:
        before = copy.deepcopy(shedder.memory)
        plan = shedder.plan(0.3)
        np.testing.assert_equal(vars(shedder.memory), vars(before))
        assert shedder.step(values, 0.3, ahead=True).observed.tolist() == plan.tolist()


@given(st.lists(st.sampled_from([0.5, 1, 2, 7]), min_size=1, max_size=6), st.floats(0.05, 1), st.booleans())
def test_spending_keeps_to_the_budget_and_no_source_starves(costs, budget, ahead):
    # Only the first source can change a decision, so gain alone would never choose another.
    sources = [coin(f"s{index}", cost=cost) for index, cost in enumerate(costs)]
    tasks = [vote(source.name, **{source.name: 0.5 if index else 0.9}) for index, source in enumerate(sources)]
    shedder = Shedder(model_of(sources, tasks, max_wait=5))
    spent, longest = 0.0, 0
    for step in range(1, 121):
        spent += shedder.step(np.full(len(costs), step % 2), budget, ahead=ahead).spent
        assert -1e-6 <= step * budget * sum(costs) - spent < max(costs)
        longest = max(longest, shedder.memory.waited.max())
    assert longest <= 5 + len(costs) + 4 / budget


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("count", "budget"), [(1, 0.99), (1, 0.7), (1, 0.01), (2, 0.9), (3, 0.99)])
def test_any_budget_is_spent_also_across_steps_without_readings(method, count, budget):
    sources = [coin(f"s{index}") for index in range(count)]
    shedder = Shedder(model_of(sources, [vote(source.name, **{source.name: 0.9}) for source in sources]), method)
    spent = 0
    for _ in range(100):
        spent += shedder.step(np.zeros(count), budget).spent
        assert shedder.step(np.full(count, np.nan), 0).spent == 0
    assert spent == round(100 * budget * count)


def test_a_budget_that_found_nothing_to_read_is_not_saved_up_for_a_burst():
    sources = [coin(f"s{index}") for index in range(10)]
    shedder = Shedder(model_of(sources, [vote(source.name, **{source.name: 0.9}) for source in sources]))
    for _ in range(50):
        shedder.step(np.full(10, np.nan), 0.2)
    assert [shedder.step(np.zeros(10), 0.2).spent for _ in range(3)] == [3, 2, 2]


def test_a_source_that_keeps_failing_leaves_the_budget_to_the_others_and_is_tried_again():
    shedder = Shedder(model_of([coin("broken"), coin("b")], [vote("x", broken=0.99), vote("y", b=0.6)]))
    outcomes = [shedder.step(np.array([np.nan, 1]), 0.5, ahead=True) for _ in range(100)]
    assert 4 < sum(len(outcome.failed) for outcome in outcomes) < 12
    assert any(0 in shedder.step(np.ones(2), 0.5, ahead=True).observed for _ in range(21))


@pytest.mark.parametrize("every", [1, 3])
def test_the_chain_follows_a_drift_even_when_most_steps_are_shed(every):
    model = model_of([coin("a", stay=0.6)], [vote("t", a=0.9)], memory=30)
    frozen = Shedder(dataclasses.replace(model, options=dataclasses.replace(model.options, memory=0)))
    learning = Shedder(model)
    for step in range(3000):
        for shedder in (frozen, learning):
            shedder.step(np.array([float(step // 100 % 2)]), float(step % every == 0))
    assert np.diag(learning.memory.moves[0]).min() > 0.9
    assert np.diag(frozen.memory.moves[0]) == pytest.approx(0.6)


def test_skipping_steps_moves_beliefs_as_empty_steps_do():
    trial = walks()
    stepped, skipped = Shedder(trial.model), Shedder(trial.model)
    for shedder in (stepped, skipped):
        shedder.step(trial.values[0], 1)
    for _ in range(13):
        stepped.step(np.full(12, np.nan), 1)
    skipped.skip(13)
    np.testing.assert_allclose(skipped.memory.belief, stepped.memory.belief, atol=1e-5)


@pytest.mark.parametrize("prune", [False, True])
def test_best_feature_first_errs_least(prune):
    trial = walks(8, 600, prune=prune)
    errors = {}
    for method in METHODS:
        shedder = Shedder(trial.model, method)
        errors[method] = np.mean([shedder.step(values, 0.5).decisions for values in trial.values] != trial.truth)
    assert errors["bff"] < min(errors["bayes"], errors["tasks"]) < errors["random"]


def test_three_classes_a_constant_source_and_values_far_outside_the_trained_range():
    level = np.tile(np.linspace(0, 30, 100), 5)
    values = np.column_stack([level, np.full(500, 4.0)])
    sources = [fit_source(name, column, np.arange(500), 12) for name, column in zip("ab", values.T, strict=True)]
    task = fit_task("t", ["low", "mid", "high"], np.minimum(level // 10, 2).astype(int), sources, values)
    shedder = Shedder(model_of(sources, [task]))
    outcomes = [shedder.step(np.array([value, -value]), 1) for value in (-1e300, 15, 1e300)]
    assert [outcome.decisions[0] for outcome in outcomes] == [0, 1, 2]
    assert all(0 <= outcome.risks[0] < 0.2 for outcome in outcomes)


def test_bins_of_a_stated_range_that_training_never_reached_follow_the_trend():
    values = np.linspace(40, 60, 200)
    source = fit_source("a", values, np.arange(200), 20, span=(0, 100))
    shedder = Shedder(model_of([source], [fit_task("t", "01", (values > 50).astype(int), [source], values[:, None])]))
    outcomes = [shedder.step(np.array([value]), 1) for value in (10.0, 90.0)]
    assert [(outcome.decisions[0], outcome.risks[0] < 0.01) for outcome in outcomes] == [(0, True), (1, True)]


def test_training_counts_no_move_across_a_gap():
    source = fit_source("a", np.array([0, 0, np.nan, 1, 1, 0, 0]), np.array([0, 1, 2, 3, 4, 9, 10]), 4)
    assert np.floor(source.transitions).tolist() == [[2, 0], [0, 1]]


@pytest.mark.parametrize("budget", [-0.1, 50, float("nan")])
def test_a_budget_is_a_share(budget):
    with pytest.raises(UsageError, match="share from 0 to 1"):
        Shedder(walks().model).plan(budget)


def test_round_robin_decides_as_the_shedder_does_when_it_reads_all_and_worse_when_it_cannot():
    trial = walks()
    everything, half = (
        np.array([shedder.step(row, budget).decisions for row in trial.values])
        for shedder, budget in ((Shedder(trial.model), 1), (Shedder(trial.model), 0.5))
    )
    assert (round_robin(trial, 1) == everything).all()
    assert np.mean(half != trial.truth) < np.mean(round_robin(trial, 0.5) != trial.truth) / 2


def test_sources_that_repeat_each_other_count_once():
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, 4000)
    values = np.tile((labels + random.normal(size=4000))[:, None], 4)
    sources = [fit_source(f"s{at}", values[:, at], np.arange(4000), 10) for at in range(4)]
    shedder = Shedder(model_of(sources, [fit_task("t", "ab", labels, sources, values)]))
    outcomes = [shedder.step(row, 1) for row in values[:1000]]
    error = np.mean([one.decisions[0] for one in outcomes] != labels[:1000])
    assert np.mean([one.risks[0] for one in outcomes]) == pytest.approx(error, abs=0.04)
