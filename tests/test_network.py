"""Networks and their tangent features, against CasADi's derivatives."""

import casadi
import numpy as np
import pytest
from support import verdicts
from test_structures import (
    TARGETS,
    Learner,
    assert_close,
    assert_rejections_change_nothing,
    assert_stable_at_any_gain,
    pushed,
    regression,
    tracked,
    verdict_with_flipped,
)

import adaptgen as ag
from adaptgen.program.nodes import Scope, Status

ACTIVATIONS = {
    "swish": lambda z: z / (1 + casadi.exp(-z)),
    "tanh": casadi.tanh,
    "relu": lambda z: z * (z > 0),  # with no slope at zero, where fmax has a half
    "sigmoid": lambda z: 1 / (1 + casadi.exp(-z)),
}
SHAPES = [([1], None, None), ([33], 7, 2), ([5, 9], 1, None), ([4, 20, 3, 6], 3, 9)]


def reference(network, arguments, outputs):
    """The first weights and biases in one vector, and a function of those and a point for the value and its slope."""
    *hidden, last = network.first_weights(arguments or 1, outputs or 1)
    value = point = casadi.SX.sym("point", arguments or 1)
    symbols, start = [], []
    for matrix in (*(each.T for each in hidden), last):
        weights, bias = casadi.SX.sym("weights", *matrix.shape), casadi.SX.sym("bias", len(matrix))
        value = weights @ value + bias
        value = value if matrix is last else ACTIVATIONS[network.activation](value)
        symbols += [casadi.vec(weights), bias]
        start += [matrix.ravel("F"), np.zeros(len(matrix))]
    every = casadi.vertcat(*symbols)
    function = casadi.Function("network", [every, point], [value, casadi.jacobian(value, every)])

    def evaluate(weights, at):
        value, slope = function(weights, at)
        return value.full().ravel(), slope.full()

    return np.concatenate(start), evaluate


def samples(arguments, outputs):
    random = np.random.RandomState(0)
    return random.normal(size=(12, arguments or 1)), 0.1 * random.normal(size=(12, outputs or 1))


def assert_descends(network, arguments, outputs, folder, targets, finish=lambda weights: weights, **slots):
    (z, y), (weights, evaluate), expected = samples(arguments, outputs), reference(network, arguments, outputs), []
    for point, push in zip(z, y, strict=True):
        weights = finish(weights + push @ evaluate(weights, point)[1])
        expected.append(evaluate(weights, point)[0])
    for target, precision in targets:
        learner = Learner(pushed(network, arguments, outputs, **slots), folder, target, precision)
        assert_close(learner.run(z=z, y=y), np.array(expected), precision)
        assert_close(learner.at(z[0]), evaluate(weights, z[0])[0], precision)


@pytest.mark.parametrize(("widths", "arguments", "outputs"), SHAPES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_layer_moves_along_casadis_gradient(activation, widths, arguments, outputs, tmp_path):
    targets = TARGETS if len(widths) == 2 else TARGETS[1:3]
    assert_descends(ag.Network(widths, activation, seed=4), arguments, outputs, tmp_path, targets)


def test_leakage_and_a_box_act_on_every_weight(tmp_path):
    network = ag.Network([9, 8])
    limit = round(np.abs(reference(network, 7, 2)[0]).max() + 0.005, 2)

    def finish(weights):
        return np.clip(weights / 1.001, -limit, limit)

    slots = {"leakage": 0.001, "constraint": ag.Projection(ag.Box(-limit, limit))}
    assert_descends(network, 7, 2, tmp_path, TARGETS[1:3], finish, **slots)
    learner = Learner(pushed(network, 7, 2, **slots), tmp_path)
    learner.run(z=[np.ones(7)], y=[[1e6, -1e5]])
    fields = [getattr(learner.controller.estimates, field.name) for field in learner.program.scope(Scope.ESTIMATE)]
    assert [np.abs(weights).max() for weights in fields] == [limit] * 6


@pytest.mark.parametrize(("activation", "shape"), [*zip(ACTIVATIONS, SHAPES[::-1], strict=True)])
def test_tangent_features_give_the_neural_tangent_kernel(activation, shape, tmp_path):
    widths, arguments, outputs = shape
    network, (z, y) = ag.Network(widths, activation, tangent=True), samples(arguments, outputs)
    start, evaluate = reference(network, arguments, outputs)
    slopes = [evaluate(start, point)[1] for point in z]
    expected = np.array([sum(slopes[t] @ slopes[k].T @ y[k] for k in range(t + 1)) for t in range(len(z))])
    for target, precision in TARGETS[1:3]:
        learner = Learner(pushed(network, arguments, outputs), tmp_path, target, precision)
        assert not learner.at(z[0]).any()
        assert_close(learner.run(z=z, y=y), expected, precision)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_saturated_units_stay_finite(activation, tmp_path):
    network = ag.Network([6, 5], activation)
    start, evaluate = reference(network, 1, 2)
    for target, precision in TARGETS[1::2]:
        learner = Learner(pushed(network, 1, 2), tmp_path, target, precision)
        for point in (-1e6, -200, 200, 1e6):
            assert_close(learner.run(z=[[point]], y=[[0, 0]]), evaluate(start, point)[0], precision)


def test_a_loss_on_tangent_features_is_stable_at_any_gain(tmp_path):
    assert_stable_at_any_gain(ag.Network([8, 8], "tanh", tangent=True), 3, tmp_path)


def test_a_loss_on_one_output_takes_the_exact_implicit_step(tmp_path):
    network, (z, y) = ag.Network([8, 5], tangent=True), samples(3, None)
    start, evaluate = reference(network, 3, None)
    weights, expected = np.zeros(len(start)), []
    for point, wanted in zip(z, y, strict=True):
        (slope,) = evaluate(start, point)[1]
        weights += slope * (wanted - slope @ weights) / (1 / 5 + slope @ slope)
        expected.append([slope @ weights])
    assert_close(Learner(pushed(network, 3, None, regression, gain=5), tmp_path).run(z=z, y=y), np.array(expected))


@pytest.mark.parametrize("tangent", [False, True])
def test_a_rejected_sample_changes_nothing(tangent, tmp_path):
    assert_rejections_change_nothing(ag.Network([5, 4], "tanh", tangent=tangent), tmp_path, gain=0.1, leakage=0.1)


def test_a_shut_gate_or_an_empty_set_leaves_the_weights_alone(tmp_path):
    slots = {
        "constraint": lambda m: ag.Projection(ag.Box(-5, m.tunable("limit", 5))),
        "when": lambda m: m.input("on") > 0,
    }
    learner = Learner(pushed(ag.Network([8]), 2, 2, **slots), tmp_path)
    _, learned = learner.step(z=[1, 2], y=[1, 1], on=1)
    for learner.controller.tunables.limit, on, expected in ((0.01, -1, Status.OK), (-6, 1, Status.NOT_LEARNED)):
        status, value = learner.step(z=[1, 2], y=[1, 1], on=on)
        assert status == expected and (value == learned).all()


def test_only_tangent_features_are_proved_stable():
    trained, tangent = (verdicts(tracked(ag.Network([4], tangent=each))) for each in (False, True))
    assert (trained["cancellation"], trained["decrease"]) == ("undecided", "undecided")
    assert (tangent["cancellation"], tangent["decrease"], tangent["backpropagation"]) == ("proved", "proved", "assumed")


@pytest.mark.parametrize("tangent", [False, True])
@pytest.mark.parametrize("target", ["h_hat_rate", "h_hat_increment"])
def test_a_flipped_sign_in_the_program_is_refuted(target, tangent):
    assert verdict_with_flipped(tracked(ag.Network([4], tangent=tangent)), target) == "refuted"


@pytest.mark.parametrize(
    ("given", "slots", "message"),
    [
        ([[]], {}, "no hidden layer"),
        ([[4, 0]], {}, "the width of a layer"),
        ([[2.5]], {}, "the width of a layer"),
        ([np.array(0)], {}, "the width of a layer"),
        ([[4] * 300], {}, "hidden layers is 300"),
        ([[20000, 20000]], {}, "hidden units is 40,000"),
        ([[15000, 15000]], {}, "numbers in the bank"),
        ([[4], "gelu"], {}, "choose from 'swish'"),
        ([[4], "tanh", -1], {}, "the seed"),
        ([[4]], {"gain": [1, 2]}, "share one gain"),
        ([[4]], {"geometry": ag.Mirror(ag.PNorm(1.5))}, "only under a gain"),
        ([[4]], {"geometry": ag.LeastSquares()}, "does not go with least squares"),
        ([[4]], {"constraint": ag.Projection(ag.Ball(9))}, "no such constraint"),
        ([[4]], {"constraint": ag.Projection(ag.Box(-0.1, 0.1))}, "widen the box"),
    ],
)
def test_a_bad_network_is_refused_as_it_is_declared(given, slots, message):
    with pytest.raises(ag.ModelError, match=message):
        pushed(ag.Network(*given), 2, 2, regression, **slots)
