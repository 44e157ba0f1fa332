"""A piece follows the globals and objects that its forward reads, and loses no write to them."""

import contextvars
import dataclasses
import functools
import itertools
import random
import sys
import threading
from types import SimpleNamespace

import numpy
import pytest
import torch
import transformers
from support import DEVICE, Formula, assert_near, batch, converted, only_in_full, step

import f8c

GAIN = 1.0
TABLE = {"layers": [SimpleNamespace(gain=1.0)]}
CALLS = 0


@dataclasses.dataclass(slots=True)
class Config:
    gain: float = 1.0

    @property
    def twice(self):
        return 2 * self.gain


def closure():
    gain = 1.0

    def change(model, value):
        nonlocal gain
        gain = value

    return lambda m, x: m.fc(x) * gain, change


def scaled(config, m, x):
    return m.fc(x) * config.gain


def setting(find, name="gain"):
    return lambda model, value: setattr(find(model), name, value)


BOUND = Config()
CASES = {
    "global": (lambda m, x: m.fc(x) * GAIN, setting(lambda m: sys.modules[__name__], "GAIN")),
    "configuration": (lambda m, x: m.fc(x) * m.hf.gain, setting(lambda m: m.hf)),
    "property": (lambda m, x: m.fc(x) * m.config.twice, setting(lambda m: m.config)),
    "nested": (
        lambda m, x: m.fc(x) * TABLE["layers"][0].gain,
        setting(lambda m: TABLE["layers"][0]),
    ),
    "closure": closure(),
    "partial": (functools.partial(scaled, BOUND), setting(lambda m: BOUND)),
    "class": (lambda m, x: m.fc(x) * m.shared, setting(lambda m: type(m).__mro__[-3], "shared")),
    "replaced": (
        lambda m, x: m.fc(x) * m.config.gain,
        lambda m, value: setattr(m, "config", Config(value)),
    ),
    "new": (lambda m, x: m.fc(x) * getattr(m, "extra", 1.0), setting(lambda m: m, "extra")),
    "new inside": (
        lambda m, x: m.fc(x) * getattr(m.hf, "extra", 1.0),
        setting(lambda m: m.hf, "extra"),
    ),
}


class Configured(Formula):
    def __init__(self, formula):
        super().__init__(formula)
        self.config, self.hf = Config(), transformers.GPT2Config(gain=1.0)


def check_changes(name, wrap, monkeypatch):
    formula, change = CASES[name]
    monkeypatch.setattr(Formula, "shared", 1.0, raising=False)
    model = Configured(formula).to(DEVICE)
    assert f8c.convert(model, "none").left == {}
    call, results = wrap(model), []
    for value in (None, 3.0, 1.0):
        if value:
            change(model, value)
        results.append(call(batch()).detach())
    torch.testing.assert_close(results[1:], [3 * results[0], results[0]])


@pytest.mark.parametrize("name", CASES)
def test_a_change_of_what_forward_read_is_seen(name, monkeypatch):
    check_changes(name, lambda model: model, monkeypatch)


@pytest.mark.parametrize("name", [n if n == "nested" else only_in_full(n) for n in CASES])
def test_torch_compile_sees_it_too(name, monkeypatch):
    wrap = functools.partial(torch.compile, backend="eager", fullgraph=True)
    check_changes(name, wrap, monkeypatch)


def test_a_value_that_forward_does_not_name_costs_no_trace(monkeypatch):
    model = converted(Configured(CASES["configuration"][0]).to(DEVICE))
    model(batch())
    monkeypatch.delattr(f8c._settings, "write_model")
    model.hf.n_layer += 1
    model.config.gain = 5.0
    model.hf.gain = float("1")
    assert model(batch()).isfinite().all()


def test_a_value_that_never_settles_stops_being_traced(monkeypatch):
    monkeypatch.setattr(f8c._settings, "MAX_VARIANTS", 2)
    model = converted(Configured(CASES["property"][0]).to(DEVICE), "none")
    with pytest.warns(match="have changed 2 times"):
        for model.config.gain in (1.0, 2.0, 3.0, 4.0):
            torch.testing.assert_close(model(batch()), model.fc(batch()) * model.config.twice)


def test_writes_happen_once_for_each_call_and_never_for_a_trace():
    losses, stats = [], SimpleNamespace(by_name={})

    def appends(m, x):
        losses.append(x.abs().mean())
        return m.fc(x)

    def stores(m, x):
        stats.last = stats.by_name["input"] = x
        return m.fc(x)

    def counts(m, x):
        global CALLS
        CALLS += 1
        return m.fc(x)

    models = torch.nn.Sequential(*map(Formula, (appends, stores, counts))).to(DEVICE)
    assert list(f8c.convert(models).taken) == ["0.fc", "1.fc", "2.fc"]
    assert (losses, vars(stats), CALLS) == ([], {"by_name": {}}, 0)
    models(batch())
    assert (len(losses), type(stats.last), CALLS) == (1, torch.Tensor, 1)


def test_values_that_cannot_be_watched_leave_the_formula_to_pytorch():
    variable, local = contextvars.ContextVar("gain", default=1.0), threading.local()
    array = numpy.ones(2)
    formulas = (
        lambda m, x: m.fc(x) * variable.get(),
        lambda m, x: m.fc(x) * getattr(local, "gain", 1.0),
        lambda m, x: m.fc(x) * float(array[0]),
    )
    plain = torch.nn.ModuleList(map(Formula, formulas)).to(DEVICE)
    models = converted(plain, "none")
    for model in models:
        model(batch())
    variable.set(2.0)
    local.gain = array[0] = 2.0
    with pytest.warns(match="belongs to a thread or a context"):
        for model, want in zip(models, plain, strict=True):
            assert_near(step(model, batch()), step(want, batch()), 1e-6)


def test_a_generator_or_an_iterator_is_asked_at_every_call():
    own, numbers, ticks = random.Random(0), numpy.random.default_rng(0), itertools.count(1)
    for formula in (
        lambda m, x: m.fc(x) * own.random(),
        lambda m, x: m.fc(x) * numbers.random(),
        lambda m, x: m.fc(x) * next(ticks),
    ):
        model = converted(Formula(formula).to(DEVICE))
        assert not torch.equal(model(batch()), model(batch()))
