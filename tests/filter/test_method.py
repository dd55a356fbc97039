"""Curves, the trellis, the simulator and the learners."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from mediastorm.filter.algorithm.curves import Curve, fit_curve
from mediastorm.filter.algorithm.feedback import NO_CORRECTION
from mediastorm.filter.algorithm.meters import Budget, Window, loads
from mediastorm.filter.algorithm.planner import KEEPS
from mediastorm.filter.algorithm.simulator import World, best_utility, simulate
from mediastorm.filter.algorithm.trellis import Trellis, shared_utility, stream_utilities

START, SEEDS = (0.05, 0.5), range(5)


def binormal(separation):
    probits = np.linspace(-5, 5, 11)
    return Curve(-probits, probits, probits + separation)


def world(rate=100, capacities=(20,), shares=(0.5, 0.15, 0.35), **options):
    kinds = np.array([[False, True], [True, False], [True, True]])
    arrivals = rate * np.atleast_2d(shares)
    return World(
        [binormal(2), binormal(2)], [[math.inf], capacities], kinds, arrivals, np.ones(len(arrivals)), **options
    )


def test_a_fitted_curve_gives_the_rates_of_fresh_scores():
    random = np.random.default_rng(0)
    positive = random.random(20_000) < 0.3
    curve = fit_curve(random.normal(size=len(positive)) + 1.5 * positive, positive)
    for point in (0.01, 0.1, 0.5):
        threshold = curve.threshold(point)
        assert ndtr(-math.log(threshold / (1 - threshold))) == pytest.approx(point, rel=0.15)
        assert curve.detection(point) == pytest.approx(ndtr(ndtri(point) + 1.5), abs=0.03)
    assert (curve.threshold(0), curve.threshold(1)) == (1, 0)


def test_products_passed_between_neighbours_equal_the_sum_over_all_paths():
    random, trellis = np.random.default_rng(1), Trellis((2, 3, 1, 2), streams=2)
    routes = trellis.plan(random.random(sum(points + hops for *_, points, hops in trellis.nodes()))).routes
    throughputs, precisions, timely = ([random.random((count, 2)) for count in trellis.replicas] for _ in range(3))
    goodputs = [throughput * precision for throughput, precision in zip(throughputs, precisions, strict=True)]
    expected = np.zeros(2)
    for path in itertools.product(*map(range, trellis.replicas)):
        chance = math.prod(route[hop] for route, hop in zip(routes, itertools.pairwise((0, *path)), strict=True))
        passed, right, in_time = (
            math.prod(layer[replica] for layer, replica in zip(layers, path, strict=True))
            for layers in (throughputs, goodputs, timely)
        )
        expected += chance * in_time * (right - 0.5 * (passed - right))
    assert stream_utilities(routes, throughputs, goodputs, timely, 0.5) == pytest.approx(np.tile(expected, (4, 1)))


def test_the_simulator_agrees_with_a_case_worked_by_hand():
    detection = ndtr(ndtri(0.1) + 2)
    passed, right = 0.5 * detection + 0.5 * 0.1, 0.5 * detection
    positives = 0.5 * 0.1 + 0.35 * detection  # for the second stage, which also sees the first one's false alarms
    right *= positives / passed * detection
    spare = 20 - 40 * passed
    passed = positives * detection + 0.15 * detection * 0.1
    expected = (right - (passed - right)) * (1 - math.exp(-spare * 0.5))
    assert world(40, deadline=1).utility(plan := world().trellis.resting([0.1, 0.1])) == pytest.approx([expected] * 2)
    assert world(50).utility(plan).tolist() == [0, 0]


def test_streams_are_weighed_by_sum_or_product():
    utilities, rates, weights = np.array([0.1, 0.4, 0.0]), np.array([30, 10, 0]), np.array([1, 3, 1])
    assert shared_utility(utilities, rates, weights, "sum") == pytest.approx((3 + 12) / 40)
    assert shared_utility(utilities, rates, weights, "product") == pytest.approx(0.1**0.25 * 0.4**0.75)


def test_the_probit_learner_leaves_an_overload_and_follows_shifts():
    worlds = [world(), world(400), world(60, shares=(0.2, 0.3, 0.5))]
    history = simulate([each for each in worlds for _ in range(100)], "probit", START, SEEDS)
    assert not history.played[:, [0, 100]].any()
    for end, each in zip((99, 199, 299), worlds, strict=True):
        shares = history.baseline[:, end] / best_utility(each)
        assert np.median(shares) > 0.9
        assert shares.max() < 1.001  # or the yardstick is wrong


def test_routes_follow_the_speeds_of_replicas():
    uneven = world(capacities=(16, 4))
    for learner, intervals in (("probit", 300), ("planned", 1)):
        plans = simulate([uneven] * intervals, learner, START, SEEDS).plans
        assert np.median([plan.routes[1][0, 0] for plan in plans]) == pytest.approx(0.8, abs=0.07)


def test_the_default_fits_any_load_at_once_and_rests_without_one():
    worlds = [world(30), world(100), world(10_000), world(30)]
    history = simulate([each for each in worlds for _ in range(2)], "planned", START, SEEDS)
    assert history.baseline[0, 2] > 0.8 * best_utility(worlds[1])
    assert history.baseline[0, 4] > 0
    assert history.baseline[0, -1] == history.played[0, 0] > 0


def test_the_default_relieves_a_stage_even_where_all_items_are_worth_the_same():
    for capacity in np.linspace(10, 40, 60):
        sure = dataclasses.replace(world(1000, (capacity,)), curves=[binormal(12)] * 2)
        assert sure.loads(simulate([sure], "planned", (1e-5, 0.5), SEEDS).plans[0])[1] < 1


def test_partly_linked_replicas_get_only_what_their_links_allow():
    linked = dataclasses.replace(world(35), capacities=[[100, 100], [14, 6]], links=((), ((0,), (1,))))
    (plan,) = simulate([linked] * 2, "planned", START, SEEDS).plans
    assert plan.routes[1].tolist() == [[1, 0], [0, 1]]
    assert plan.routes[0][0, 0] == pytest.approx(0.7, abs=0.05)
    assert plan.keep(0).min() == 1
    assert all(one.routes[1][0, 1] == 0 for one in simulate([linked] * 20, "probit", START, SEEDS).plans)


@pytest.mark.parametrize(("learner", "intervals"), [("probit", 200), ("planned", 2)])
def test_a_product_does_not_starve_the_poorer_stream(learner, intervals):
    summed = world(shares=[(0.9, 0.07, 0.03), (0.3, 0.1, 0.6)], false_alarm_cost=0.2)
    poorer = [
        np.median([each.of_streams(plan)[0, 0] for plan in simulate([each] * intervals, learner, START, SEEDS).plans])
        for each in (summed, dataclasses.replace(summed, objective="product"))
    ]
    assert poorer[1] > 1.3 * poorer[0] >= 0


@pytest.mark.parametrize("learner", ["safe", "local"])
def test_the_papers_baseline_only_improves(learner):
    baseline = simulate([world(10)] * 150, learner, (0.001, 0.001), SEEDS).baseline
    assert (np.diff(baseline) >= 0).all()
    assert (baseline[:, -1] > baseline[:, 0]).all()


def test_only_the_learner_for_drift_recovers_when_the_best_utility_falls():
    worlds = [world(10)] * 60 + [world(10, shares=(0.9, 0.03, 0.07))] * 100
    local, drift = (np.median(simulate(worlds, name, START, SEEDS).baseline[:, -1]) for name in ("local", "drift"))
    assert drift > max(local, 0)


def test_calibrated_scores_give_the_goodput_without_labels():
    random, window = np.random.default_rng(0), Window()
    window.add(*np.zeros((2, 5000)))  # forgotten
    window.add(scores := random.random(1000), scores)
    right = (random.random((50, 1000)) < scores) & (scores >= 0.6)
    passing, precisions = window.passing(0.6, 0.4), window.precisions(0.6, np.full(len(KEEPS), 0.8), NO_CORRECTION)
    assert (passing, passing * precisions[-1]) == pytest.approx((np.mean(scores >= 0.6), right.mean()), abs=0.01)
    assert (np.diff(precisions) < 0).all()


@pytest.mark.parametrize("rate", [0.5, 30])
def test_a_budget_saves_up_one_second_at_most(rate):
    budget = Budget(rate)
    assert sum(budget.take(5, tick / 100) for tick in range(2000)) == pytest.approx(21 * rate, abs=1)
    assert budget.take(1000, 500) == int(rate + 1)


def test_an_overloaded_node_passes_on_only_what_it_serves():
    one = np.ones((1, 1))
    found = loads(np.array([100.0]), [one] * 3, [one / 2] * 3, [one * 0, one / 10, one / 10])
    assert np.ravel(found).tolist() == pytest.approx([0, 5, 0.5])
