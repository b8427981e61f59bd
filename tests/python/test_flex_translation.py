"""What mods become. The expressions are compiled as C++ and compared with the mods, so no kernel is built."""

import ctypes
import subprocess
import types

import pytest
import torch
import torch.nn.functional as F
from moonkiln.compat.flex._tracing import Tape, pattern_of

QUERY = torch.zeros(1, requires_grad=True)
PRELUDE = """
#include <math.h>
#define inf INFINITY
template <class A, class B> auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> auto max(A a, B b) { return a < b ? b : a; }
int floor_div(int a, int b) { return floor(double(a) / b); }
int mod(int a, int b) { return a - floor_div(a, b) * b; }
double sigmoid(double x) { return 1 / (1 + exp(-x)); }
"""


def in_place(s, i, j):
    distance = i - j
    same = distance
    distance *= 2
    same -= 1
    seen = i > 2
    seen |= j > 4
    return s + distance.abs_() * seen


# Each takes s, i and j.
MODS = [
    lambda s, i, j: 3 - i + (2.5 - s) * -j + 7 / (j + 1) + i / 4 + (+i),
    lambda s, i, j: (i - j) // 4 + (i - j) // -3 * 10 + 17 // (j + 1) * 100 + s // 0.75,
    lambda s, i, j: (i - j) % 4 + (i - j) % -3 * 10 + 17 % (j + 1) * 100 + s % 0.75,
    lambda s, i, j: torch.div(i - j, 3, rounding_mode="trunc") + s.div(0.3, rounding_mode="trunc") + (i - j).fmod(3),
    lambda s, i, j: s**2 + 2**i + 2 ** (i - 3) + 2**s + 1.5**j + (i + 1) ** 0.5 + (i - j).pow(3),
    lambda s, i, j: (i & 5 | j ^ 3) + (6 & ~i) + (1 << j) + (i << 2) + (64 >> j) + ((i - j) >> 1) + (1 | i) + (2 ^ j),
    lambda s, i, j: (3 < i) * 1 + (3 <= i) * 2 + (3 > j) * 4 + (3 >= j) * 8 + (3 == i) * 16 + (3 != j) * 32,
    lambda s, i, j: (~(i > j) ^ (j > 2) | (i == 1) & True) + (i > 3) * (j < 5),
    lambda s, i, j: torch.logical_xor(i, j) * 1 + torch.logical_not(i) * 2 + i.logical_and(j) * 4 + i.logical_or(j) * 8,
    lambda s, i, j: s.clamp(-1, 0.5) + i.clamp(max=3) + j.clamp_min(2) + torch.min(i, j) + torch.maximum(s, i - j),
    lambda s, i, j: torch.where(i > j, s, -torch.inf),
    lambda s, i, j: s.where(i > j, 4.0) + i.masked_fill(j > 3, 2.7) + torch.where(j > 1, 1, other=0),
    lambda s, i, j: s.exp() + s.exp2() + s.expm1() + s.tanh() + torch.sigmoid(s) + F.silu(s) + F.softplus(s),
    lambda s, i, j: s.erf() + torch.erf(i - j) + F.gelu(s) + 2 * F.gelu(s, approximate="tanh"),
    lambda s, i, j: (i + 1).log() + (i + 1).log2() + (j + 1).log10() + j.log1p() + j.sqrt() + (i + 1).rsqrt(),
    lambda s, i, j: F.relu(s) + s.floor() + s.ceil() + s.trunc() + s.sign() + s.square() + (j + 1).reciprocal(),
    lambda s, i, j: s.long() + i.bool() + (j / 2).to(i.dtype) + i.to(s) / 2 + (j / 4).type_as(i) + s.to(s.device),
    lambda s, i, j: torch.full_like(i, 2.5) + torch.zeros_like(s) + s.new_full((), 0.5) + i.new_ones((), dtype=s.dtype),
    in_place,
]


def traced(mod):
    return pattern_of(lambda s, b, h, i, j: mod(s, i, j), None, QUERY)


def test_expressions_give_what_the_mods_do(tmp_path):
    source = PRELUDE
    for index, pattern in enumerate(map(traced, MODS)):
        scalars = "".join(f"auto {name} = {number}; " for name, number in pattern.arguments.items())
        source += f'extern "C" double f{index}(float s, int i, int j) {{ {scalars}return {pattern.score}; }}\n'
    command = ["c++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "mods.so"]
    subprocess.run(command, input=source, text=True, check=True)
    library = ctypes.CDLL(tmp_path / "mods.so")
    s, i, j = 2 * torch.randn(200), torch.randint(8, (200,)), torch.randint(8, (200,))
    for index, mod in enumerate(MODS):
        function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_float, ctypes.c_int, ctypes.c_int)((f"f{index}", library))
        got = torch.tensor(list(map(function, s.tolist(), i.tolist(), j.tolist())))
        torch.testing.assert_close(got, mod(s, i, j).float(), rtol=1e-4, atol=1e-4, msg=f"mod {index} differs")


def test_dynamo_records_operators_the_same():
    def record(x):
        return x + 1, [(pattern.score, pattern.arguments) for pattern in [traced(mod) for mod in (*MODS[:7], in_place)]]

    assert torch.compile(record, fullgraph=True, backend="eager")(QUERY)[1] == record(QUERY)[1]


def test_other_numbers_and_tensors_need_no_other_kernel():
    def window(offset, slopes):
        return traced(lambda s, i, j: torch.where(i + offset >= j, s * slopes[j - i] + 0.5 * offset, -torch.inf))

    first, second = window(3, torch.ones(4)), window(90, torch.ones(9))
    assert first.score == second.score and (first.arguments["n0"], second.arguments["n0"]) == (3, 90)


SHIFT = 0


def test_mods_run_again_only_if_what_they_reach_has_changed(monkeypatch):
    def mod(s, b, h, i, j):
        return s + first[i] + second[j] + (lambda: SHIFT)() + widths[0]

    def now():
        return pattern_of(mod, None, QUERY).arguments

    first, second, widths, plays, play = torch.ones(3), torch.ones(3), [1], [], Tape.play
    monkeypatch.setattr(Tape, "play", lambda *each: plays.append(1) or play(*each))
    now()
    first, second = second, torch.zeros(3)
    assert now()["t0"] is first and now()["t1"] is second and len(plays) == 1
    first = second
    assert "t1" not in now()
    monkeypatch.setitem(globals(), "SHIFT", 5)
    assert now()["n0"] == 5
    widths[0] = 1.0
    assert isinstance(now()["n1"], float)


def test_attributes_and_what_a_mod_computes_are_never_stale():
    holder, slopes = types.SimpleNamespace(), torch.zeros(2)
    for value in (1, 2):
        holder.shift = slopes[0] = value
        assert traced(lambda s, i, j: s + holder.shift).arguments["n0"] == value
        assert traced(lambda s, i, j: s + slopes[0].item()).arguments["n0"] == value
        assert traced(lambda s, i, j: s + (2 * slopes)[i]).arguments["t0"][0] == 2 * value


def test_mods_that_change_nothing_need_no_pattern():
    assert pattern_of(lambda s, b, h, i, j: s, torch.nn.attention.flex_attention.noop_mask, QUERY) is None


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, dy: -dy)


TABLE = torch.ones(4, 4)


@pytest.mark.parametrize(
    "mod, message",
    [
        (lambda s, i, j: torch.sin(s), "`sin`"),
        (lambda s, i, j: torch.stack([i, j]), "`stack`"),
        (lambda s, i, j: torch.add(s, i, alpha=2), "`add` with these arguments: _, _, alpha"),
        (lambda s, i, j: s if i > j else 0, "`if`"),
        (lambda s, i, j: s + [1, 2][i], "`index`"),
        (lambda s, i, j: s + TABLE[i], "2 axes with 1 indices"),
        (lambda s, i, j: s + TABLE[:, j], "not one integer for each axis"),
        (lambda s, i, j: TABLE.add_(s), "in place on a captured tensor"),
        (lambda s, i, j: i * 2**40, "does not fit in 32 bits"),
        (lambda s, i, j: i.to(torch.uint8), "a cast to torch.uint8"),
        (lambda s, i, j: Reversed.apply(s), "within an autograd.Function"),
        (lambda s, i, j: [s := s * s for _ in range(50)][-1], "over 10000 characters"),
        (lambda s, i, j: None, "score_mod must give a number"),
    ],
)
def test_what_cannot_be_translated_is_named(mod, message):
    with pytest.raises(ValueError, match=message):
        traced(mod)
