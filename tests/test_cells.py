"""The cells' outputs, against onnxruntime and against the paper's equations in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from helpers import VARIANTS, builder, init
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit

from odyssey import OdysseyError
from odyssey.engine.unroll import SequenceLayout, unroll_steps
from odyssey.zoo import built_in

INPUTS, WIDTH, STEPS = 3, 5, 12
XS = init(1, 1.0)(STEPS, INPUTS)

# Written out here, so that the declarations are checked against something else than themselves.
GATES = {"NIG": "fo", "NFG": "io", "NOG": "if", "CIFG": "io", "CIFG+NP": "io", "NIG+NOG+NIAF": "f"}


def outputs(cell):
    state = jax.tree.map(lambda s: s[None], cell.initial_state())
    return unroll_steps(type(cell).__call__, cell, state, XS[:, None], SequenceLayout(jnp.array(STEPS)))[1][
        :, 0
    ]


def onnx_outputs(cell, variant):
    order = "z" + GATES.get(variant, "ifo")

    def by_gate(array, present, wanted, missing=0.0):
        """Rearrange an array whose first axis runs over the gates that are `present`."""
        array = np.asarray(array)
        parts = [array[present.index(g)] if g in present else np.full_like(array[0], missing) for g in wanted]
        return np.concatenate(parts)[None]

    bias = by_gate(cell.b[...], order, "iofz", missing=40)  # holds a removed gate open
    peepholes = np.zeros((3, WIDTH), np.float32) if cell.p is None else cell.p[...]
    weights = {
        "W": by_gate(cell.W[...].transpose(1, 2, 0), order, "iofz"),
        "R": by_gate(cell.R[...].transpose(1, 2, 0), order, "iofz"),
        "B": np.concatenate([bias, np.zeros_like(bias)], axis=1),
        "P": by_gate(peepholes, order[1:], "iof"),
    }
    activations = ["Sigmoid", *("Affine" if name in variant else "Tanh" for name in ("NIAF", "NOAF"))]
    affine = {"activation_alpha": [1.0], "activation_beta": [0.0]} if "Affine" in activations else {}
    node = helper.make_node(
        "LSTM",
        ["X", "W", "R", "B", "", "", "", "P"],
        ["Y"],
        hidden_size=WIDTH,
        activations=activations,
        input_forget=int("CIFG" in variant),
        **affine,
    )
    return run_operator(node, weights)


def run_operator(node, weights):
    graph = helper.make_graph(
        [node],
        "cell",
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, [STEPS, 1, INPUTS])],
        [helper.make_tensor_value_info("Y", TensorProto.FLOAT, [STEPS, 1, 1, WIDTH])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {"X": XS[:, None]})[0][:, 0, 0]


@pytest.mark.parametrize("variant", [*(v for v in VARIANTS if v != "FGR"), "CIFG+NP", "NIG+NOG+NIAF"])
def test_outputs_match_onnxruntime(variant):
    cell = builder(variant)(INPUTS, WIDTH, init())
    np.testing.assert_allclose(outputs(cell), onnx_outputs(cell, variant), atol=3e-6, rtol=1e-5)


@pytest.mark.parametrize("reset", ["before", "after"])
def test_the_gru_matches_onnxruntime(reset):
    cell, order = builder("GRU", reset=reset)(INPUTS, WIDTH, init()), [1, 0, 2]
    R = cell.R[...] if reset == "after" else np.concatenate([cell.R[...], cell.Rn[...][:, None]], axis=1)
    recurrent_bias = np.pad(np.zeros(WIDTH) if cell.bn is None else cell.bn[...], (2 * WIDTH, 0))
    weights = {name: m[:, order].reshape(len(m), -1).T[None] for name, m in (("W", cell.W[...]), ("R", R))}
    weights["B"] = np.float32([[*cell.b[...][order].ravel(), *recurrent_bias]])
    options = {"hidden_size": WIDTH, "linear_before_reset": int(reset == "after")}
    node = helper.make_node("GRU", ["X", "W", "R", "B"], ["Y"], **options)
    np.testing.assert_allclose(outputs(cell), run_operator(node, weights), atol=3e-6)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_the_rnn_matches_onnxruntime(activation):
    cell = builder("RNN", activation=activation)(INPUTS, WIDTH, init())
    weights = {
        "W": cell.W[:, 0].T[None],
        "R": cell.R[...].T[None],
        "B": np.pad(cell.b[...], [(0, 0), (0, WIDTH)]),
    }
    node = helper.make_node(
        "RNN", ["X", "W", "R", "B"], ["Y"], hidden_size=WIDTH, activations=[activation.title()]
    )
    np.testing.assert_allclose(outputs(cell), run_operator(node, weights), atol=3e-6, rtol=1e-5)


def test_gate_recurrence_matches_a_float64_loop():
    cell = builder("FGR")(INPUTS, WIDTH, init())
    W, R, b, p, G = (np.float64(getattr(cell, name)[...]) for name in "WRbpG")
    y = c = i = f = o = np.zeros(WIDTH)
    expected = []
    for x in XS:
        net = [x @ W[:, k] + y @ R[:, k] + b[k] for k in range(4)]
        back = [i @ G[0, :, k] + f @ G[1, :, k] + o @ G[2, :, k] for k in range(3)]
        i, f = expit(net[1] + p[0] * c + back[0]), expit(net[2] + p[1] * c + back[1])
        c = np.tanh(net[0]) * i + c * f
        o = expit(net[3] + p[2] * c + back[2])
        y = np.tanh(c) * o
        expected.append(y)
    np.testing.assert_allclose(outputs(cell), expected, atol=3e-6)


@pytest.mark.parametrize(
    ("variant", "blocks", "peepholes", "gate_matrices"),
    [
        *[(name, 4, 3, 0) for name in ("V", "NIAF", "NOAF")],
        *[(name, 3, 2, 0) for name in ("NIG", "NFG", "NOG", "CIFG")],
        ("NP", 4, 0, 0),
        ("FGR", 4, 3, 9),
        ("CIFG+NP", 3, 0, 0),
        ("FGR+NOG", 3, 2, 4),
        ("NIG+NFG+NOG+FGR", 1, 0, 0),
    ],
)
def test_a_removed_part_has_no_parameters(variant, blocks, peepholes, gate_matrices):
    cell = builder(variant)(INPUTS, WIDTH, init())
    expected = blocks * WIDTH * (INPUTS + WIDTH + 1) + peepholes * WIDTH + gate_matrices * WIDTH**2
    assert sum(array.size for array in jax.tree.leaves(cell)) == expected
    assert np.isfinite(outputs(cell)).all()


@pytest.mark.parametrize(("variant", "row"), [("V", 2), ("NIG", 1)])
def test_forget_bias_moves_only_the_forget_gate(variant, row):
    plain, biased = (builder(variant, forget_bias=bias)(INPUTS, WIDTH, init()).b[...] for bias in (0, 3))
    expected = np.zeros_like(plain)
    expected[row] = 3
    np.testing.assert_allclose(biased - plain, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("CIFG+NFG", "removes one"),
        ("NIG+CIFG", "removes one"),
        ("CIGF", "Did you mean 'CIFG'"),
        ("NP+", "''"),
        ("GRU+NP", "only the LSTM's ablations combine"),
    ],
)
def test_senseless_variants_are_refused(name, message):
    with pytest.raises(OdysseyError, match=message):
        built_in(name)
