"""Streams and CUDA graphs, which must change no bit, and float8 beside bf16 at a real size."""

import copy
import gc
import types
import weakref

import pytest
import torch
from support import DEVICE, PRESETS, assert_same, batch, converted, relative_error, stack, step
from transformers.models.llama.modeling_llama import LlamaConfig, LlamaMLP

import f8c

STEPS = 6
WARM_UP_STEPS = 2
# Under `tensorwise` a cast only guesses its scale from its history, and `rowwise` has no state.
RECIPES = ["delayed", "tensorwise", "rowwise"]


class Trainer:
    """Trains a seeded model, in tensors that never move. Only `load` and `outcome` wait."""

    def __init__(self, recipe):
        torch.manual_seed(0)
        self.model = self.call = converted(stack().cpu(), recipe).to(DEVICE)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3)
        self.x, self.dy, self.y = batch().requires_grad_(), batch(), None

    def load(self, number):
        """The inputs' size jumps about, so that a delayed scale shows."""
        self.x.detach().copy_(batch(number, spread=3.0 ** (number % 3)))
        self.dy.copy_(batch(100 + number))

    def forget(self):
        self.optimizer.zero_grad()
        self.x.grad = self.y = None

    def compute_gradients(self):
        self.forget()
        y = self.call(self.x)
        y.backward(self.dy)
        self.y = y.detach()

    def step(self):
        self.compute_gradients()
        self.optimizer.step()

    def outcome(self):
        tensors = {"y": self.y, "x": self.x.grad} | dict(self.model.named_parameters())
        for name, saved in f8c.scaling_state(self.model).items():
            tensors[name] = torch.tensor(list(saved))
        return {name: each.detach().to("cpu", copy=True) for name, each in tensors.items()}

    def run(self, numbers, step=None):
        outcomes = []
        for number in numbers:
            self.load(number)
            (step or self.step)()
            outcomes.append(self.outcome())
        return outcomes


def eager_outcomes(recipe):
    return Trainer(recipe).run(range(STEPS))


def warm_up(trainer):
    """On a side stream, as PyTorch asks before a capture."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        outcomes = trainer.run(range(WARM_UP_STEPS))
    torch.cuda.synchronize()
    trainer.forget()
    return outcomes


def capture(work):
    # PyTorch itself cannot destroy an earlier test's graph during a capture.
    gc.collect()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph


def arriving_late(tensor):
    """A copy that is NaN to any work that is not ordered behind the current stream's."""
    late = torch.full_like(tensor, torch.nan)
    torch.cuda.synchronize()
    torch.cuda._sleep(100_000_000)
    return late.copy_(tensor.detach())


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", RECIPES)
def test_work_goes_on_the_current_stream(recipe):
    want, trainer = eager_outcomes(recipe), Trainer(recipe)

    def late_step():
        trainer.forget()
        x = arriving_late(trainer.x).requires_grad_()
        y = trainer.model(x)
        y.backward(arriving_late(trainer.dy))
        trainer.optimizer.step()
        trainer.y, trainer.x.grad = y.detach(), x.grad

    got = []
    for number in range(STEPS):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            got += trainer.run([number], late_step)
    assert_same(got, want)


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", PRESETS)
def test_a_whole_step_replays_from_a_cuda_graph(recipe):
    want, trainer = eager_outcomes(recipe), Trainer(recipe)
    got = warm_up(trainer)
    graph = capture(trainer.step)
    assert_same(got + trainer.run(range(WARM_UP_STEPS, STEPS), graph.replay), want)


@pytest.mark.cuda
def test_an_optimizer_outside_the_graph_ends_the_step_of_each_replay():
    want, trainer = eager_outcomes("delayed"), Trainer("delayed")
    got = warm_up(trainer)
    graph = capture(trainer.compute_gradients)

    def replay_and_update():
        graph.replay()
        trainer.optimizer.step()

    assert_same(got + trainer.run(range(WARM_UP_STEPS, STEPS), replay_and_update), want)


@pytest.mark.cuda
@pytest.mark.parametrize("when", ["before the step", "after the step"])
def test_the_collector_may_free_another_model_during_a_capture(when):
    """After the step, the captured optimizer has already ended that model's step as well."""
    want, trainer = eager_outcomes("delayed"), Trainer("delayed")
    got = warm_up(trainer)
    others = [Trainer("delayed")]
    others[0].cycle = others[0]
    others[0].compute_gradients()
    state = weakref.ref(f8c._runtime.state.state_of(others[0].model[0].mlp.up._f8c_handle))

    def collect():
        others.clear()
        gc.collect()
        assert state() is None

    order = (collect, trainer.step) if when == "before the step" else (trainer.step, collect)
    graph = capture(lambda: [each() for each in order])
    # A new state frees those that have died, and may get their memory.
    Trainer("delayed").run([0])
    assert_same(got + trainer.run(range(WARM_UP_STEPS, STEPS), graph.replay), want)


@pytest.mark.cuda
@pytest.mark.skipif(not hasattr(torch.cuda.CUDAGraph, "retain_object"), reason="PyTorch is too old")
def test_histories_are_freed_with_the_last_graph_that_used_them():
    trainer = Trainer("delayed")
    warm_up(trainer)
    graph = capture(trainer.step)
    (serial,) = f8c._runtime.state.state_of(trainer.model[0].mlp.up._f8c_handle)._serial_on.values()
    serial = weakref.ref(serial)
    del trainer
    gc.collect()
    assert serial() is not None
    del graph
    gc.collect()
    assert serial() is None


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("recipe", "part"), [("delayed", "model"), ("tensorwise", "model"), ("delayed", "each block")]
)
def test_reduce_overhead_replays_regions_that_have_state(recipe, part, monkeypatch):
    want, trainer, calls = eager_outcomes(recipe), Trainer(recipe), []
    for each in trainer.model if part == "each block" else [trainer.model]:
        each.compile(mode="reduce-overhead", fullgraph=True)
    stream_of = f8c._runtime.program.stream_of
    monkeypatch.setattr(
        f8c._runtime.program, "stream_of", lambda d: calls.append(d) or stream_of(d)
    )

    def marked_step():
        trainer.forget()
        torch.compiler.cudagraph_mark_step_begin()
        trainer.step()

    gc.collect()
    got = trainer.run(range(STEPS - 2), marked_step)
    assert calls
    calls.clear()
    got += trainer.run(range(STEPS - 2, STEPS), marked_step)
    assert_same(got, want)
    assert not calls, "f8c's ops still run from Python, outside the CUDA graphs"


@pytest.mark.parametrize("recipe", PRESETS)
@pytest.mark.parametrize(
    ("tokens", "width", "hidden"),
    [
        pytest.param(2001, 4096, 14336, marks=pytest.mark.cuda, id="llama-8b"),
        pytest.param(201, 256, 896, marks=pytest.mark.full, id="small"),
    ],
)
def test_a_llama_mlp_in_float8_is_near_bf16(recipe, tokens, width, hidden):
    config = LlamaConfig(hidden_size=width, intermediate_size=hidden, num_attention_heads=32)
    with DEVICE:
        plain = LlamaMLP(config).bfloat16()
    model, x = copy.deepcopy(plain), batch(shape=(1, tokens, width), dtype=torch.bfloat16)
    assert len(f8c.convert(model, recipe).taken) == 3
    got, want = step(model, x), step(plain, x)
    # A cast to e4m3 is off by 2.7 % in norm and one to e5m2 by 5.3 %, at any size. At most six of
    # the first and two of the second add up in quadrature to 10 %. In bf16 alone it is under 1 %.
    errors = {name: relative_error(got[name], want[name]) for name in want}
    assert all(0.02 < error < 0.12 for error in errors.values()), errors


def test_each_cause_of_a_slower_route_is_warned_of_once(monkeypatch):
    faulty = types.SimpleNamespace(fallbacks=["a route is refused"], fallback_count=-1)
    model = converted(stack(1), "rowwise")
    model(batch())
    program = f8c._runtime.state.state_in(model[0].mlp.up).usage.latest
    monkeypatch.setattr(program, "_native_device", faulty)
    monkeypatch.setattr(f8c._runtime.program, "native_device", lambda _: faulty)
    with pytest.warns(UserWarning, match="slower route because a route is refused") as caught:
        model(batch())
        model(batch())
    assert len(caught) == 1
