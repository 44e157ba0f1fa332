"""A captured block sees what its forward reads, loses no effect, and is float8 come what may."""

import contextlib
import contextvars
import copy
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
from support import (
    DEVICE,
    Block,
    Formula,
    assert_near,
    assert_same,
    batch,
    converted,
    only_in_full,
    stack,
    step,
)
from torch import nn
from torch.utils.checkpoint import checkpoint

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
    "class": (lambda m, x: m.fc(x) * m.shared, setting(lambda m: Formula, "shared")),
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
    report, call, results = f8c.convert(model, "none"), wrap(model), []
    for value in (None, 3.0, 1.0):
        if value:
            change(model, value)
        results.append(call(batch()).detach())
    torch.testing.assert_close(results[1:], [3 * results[0], results[0]])
    assert not report.unfused


@pytest.mark.parametrize("name", CASES)
def test_a_change_of_what_forward_read_is_seen(name, monkeypatch):
    check_changes(name, lambda model: model, monkeypatch)


@pytest.mark.parametrize("name", [n if n == "nested" else only_in_full(n) for n in CASES])
def test_torch_compile_sees_it_too(name, monkeypatch):
    wrap = functools.partial(torch.compile, backend="eager", fullgraph=True)
    check_changes(name, wrap, monkeypatch)


def test_a_value_that_never_settles_stops_being_traced(monkeypatch):
    monkeypatch.setattr(f8c._capture.block, "MAX_TRACES", 2)
    model = Formula(lambda m, x: m.fc(x) * len(m.word)).to(DEVICE)
    report = f8c.convert(model)
    for model.word in ("a", "ab", "abcd"):
        assert_same(model(batch()), model.fc(batch()) * len(model.word))
    assert "has had 2 kinds of call" in report.unfused[""]


def test_like_blocks_that_differ_in_an_object_are_traced_apart():
    def formula(m, x):
        return m.fc(x) * m.config.k

    model = nn.ModuleList(Formula(formula) for _ in range(2)).to(DEVICE)
    model[0].config, model[1].config = SimpleNamespace(k=2.0), SimpleNamespace(k=4.0)
    model[1].load_state_dict(model[0].state_dict())
    f8c.convert(model)
    assert_same(model[1](batch()), model[0](batch()) * 2)


@pytest.mark.parametrize("compiles", [False, only_in_full(True)])
def test_an_adapter_that_is_merged_later_is_not_applied_twice(compiles):
    plain = Formula(lambda m, x: m.fc(x) if m.merged else m.fc(x) + x * m.scaling["default"])
    plain.merged, plain.scaling = [], {"default": 2.0}
    model = converted(plain.to(DEVICE), "none")
    call = torch.compile(model, backend="eager", fullgraph=True) if compiles else model
    for change in (lambda m: m.scaling.update(default=3.0), lambda m: m.merged.append("default")):
        call(batch().requires_grad_())
        change(plain), change(model)
        assert_near(step(model, batch(), call), step(plain, batch()), 1e-6)


HOOKS = {
    "forward": lambda layer, hook: layer.register_forward_hook(hook),
    "backward": lambda layer, hook: layer.register_full_backward_hook(hook),
    "global": lambda layer, hook: nn.modules.module.register_module_forward_hook(hook),
}


@pytest.mark.parametrize("kind", HOOKS)
def test_a_later_hook_is_called_and_costs_no_float8(kind):
    model, seen = converted(stack(1)), []
    layer, before = model[0].mlp.up, step(model, batch())
    with HOOKS[kind](layer, lambda module, *_: seen.append(module)):
        hooked = step(model, batch())
    # Float8 is a hundred times further from f32 than this.
    assert_near(hooked, before, 3e-4)
    assert_same(step(model, batch()), before)
    assert seen.count(layer) == 1


def test_a_graph_break_costs_only_fusion(capsys):
    def formula(m, x):
        print("called")
        return m.mlp(m.fc(x))

    model = Formula(formula).to(DEVICE)
    model.mlp = stack(1)[0].mlp
    report = f8c.convert(model)
    y = model(batch())
    assert capsys.readouterr().out == "called\n"
    assert "print" in report.unfused[""] and report.regions == {"mlp": [["mlp.up", "mlp.down"]]}
    assert_same(y, model.mlp(model.fc(batch())))
    assert len(report.taken) == 3


def test_dynamos_settings_stay_as_they_were():
    before = copy.deepcopy(torch._dynamo.config.get_config_copy())
    step(converted(stack(1)), batch())
    assert torch._dynamo.config.get_config_copy() == before


def test_a_reset_of_dynamo_costs_only_a_new_trace():
    model = stack(1)
    report, want = f8c.convert(model), step(model, batch())
    torch.compiler.reset()
    assert_same(step(model, batch()), want)
    assert not report.unfused


@functools.cache
def noise():
    return torch.randn(32, device=DEVICE)


def shuffled(m, x):
    random.shuffle(factors := [1, 2, 3, 4, 5, 6])
    return m.fc(x) * factors[0]


def handled(m, x):
    y = m.fc(x)
    try:
        return y @ torch.linalg.cholesky(-torch.eye(32, device=DEVICE))
    except RuntimeError:
        return -y


def reassigned(m, x):
    m.fc.weight.data = m.fc.weight.data * 0.5
    return m.fc(x)


def decayed(m, x):
    y = (m.fc(x) + m.gain).tanh()
    m.gain.data.mul_(0.5)
    return y


@pytest.mark.parametrize(
    "formula", [lambda m, x: m.fc(x) + noise(), shuffled, handled, reassigned, decayed]
)
def test_what_dynamo_alone_would_get_wrong(formula):
    plain, outcomes = Formula(formula).to(DEVICE), []
    for model in (converted(plain, "none"), plain):
        random.seed(0)
        outcomes.append([step(model, batch()), model(batch()), model(batch())])
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-5)


SHARED = SimpleNamespace()


def appends_to_both(y, a, b):
    a.append(y.sum())
    b.append(y.mean())
    return y


def appends_and_counts(y, a, b):
    a.append(y.sum())
    return y * len(b)


def sets_and_reads(y, a, b):
    a["seen"] = y.sum()
    return y * b.get("seen", 2)


def assigns_and_reads(y, a, b):
    a.gain = 3
    return y * b.gain


class Gain:
    def __init__(self):
        self.gain = 2


ALIASED_USES = {
    "appends to both": (appends_to_both, list),
    "appends and counts": (appends_and_counts, list),
    "sets and reads": (sets_and_reads, dict),
    "assigns and reads": (assigns_and_reads, Gain),
    "compares": (lambda y, a, b: -y if a is b else y, Gain),
    "adds tensors": (lambda y, a, b: y * a.add_(1) + b, lambda: torch.ones(32, device=DEVICE)),
}


@pytest.mark.parametrize("use", ALIASED_USES)
@pytest.mark.parametrize("is_global", [False, True])
@pytest.mark.parametrize("starts_as_one", [False, True])
def test_objects_may_become_one_or_part(use, is_global, starts_as_one):
    body, make = ALIASED_USES[use]
    plain = Formula(lambda m, x, a, b: body(m.fc(x), SHARED.a if is_global else a, b)).to(DEVICE)
    fused, outcomes = converted(plain, "none"), []
    for model in (fused, plain):
        outcomes.append(seen := [])
        for is_one in (starts_as_one, not starts_as_one):
            a = SHARED.a = make()
            b = a if is_one else make()
            y = model(batch(), a, b)
            seen.append([y, *(vars(each) if make is Gain else each for each in (a, b))])
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-4)
    assert not f8c.Report(fused).unfused


def test_results_with_nothing_in_common_have_a_backward_pass_each():
    plain = Formula(lambda m, x: ((h := m.fc(x)).relu(), m.probe(h.detach()))).to(DEVICE)
    plain.probe, gradients = nn.Linear(32, 32, device=DEVICE), []
    for model in (converted(plain, "none"), plain):
        model.probe.weight.register_hook(lambda gradient: gradient.clamp(-1, 1))
        for result in model(batch()):
            result.sum().backward()
        gradients.append([each.grad for each in model.parameters()])
    torch.testing.assert_close(*gradients)


def test_a_checkpoint_repeats_each_call_with_the_trace_of_its_first_run():
    model = converted(Formula(lambda m, x: m.fc(x).tanh() * x.shape[1] ** -0.5).to(DEVICE))
    inputs = [batch(shape=(2, tokens, 32)) for tokens in (4, 6, 7)]
    got = sum(checkpoint(model, x, use_reentrant=False).sum() for x in inputs)
    want = sum(model(x).sum() for x in inputs)
    assert_same(*(torch.autograd.grad(each, model.fc.weight) for each in (got, want)))


def test_a_checkpointed_block_is_fused_again_after_a_call_that_was_not():
    model = converted(stack(1))
    want = step(model, batch())
    for is_hooked in (True, False, True, False):
        with contextlib.ExitStack() as hooks:
            if is_hooked:
                hooks.enter_context(nn.modules.module.register_module_forward_hook(lambda *_: None))
            got = step(model, batch(), lambda x: checkpoint(model, x, use_reentrant=False))
        assert_near(got, want, 1e-3)
        assert list(f8c.Report(model).unfused) == ["", "0", "0.mlp"] * is_hooked


def test_blocks_with_a_dropout_rate_each_are_all_fused():
    model = nn.Sequential(Block(0.1), Block(0.2)).to(DEVICE)
    report = f8c.convert(model)
    model(batch())
    assert [len(each) for each in report.regions.values()] == [1, 1]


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


def test_context_variables_thread_locals_and_arrays_are_seen():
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
