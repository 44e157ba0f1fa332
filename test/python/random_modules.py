"""Writes a random model, and a random sequence of calls of it, as the text of a Python file.

Every value in a block has the shape `[batch, tokens, WIDTH]`, so any statement may follow any
other. In a statement's template, `{v}` is the new value, `{a}` and `{b}` are earlier ones, `{k}` is
a number, and a name in `PARTS`, such as `{fc}`, is a submodule.
"""

import string
import textwrap

PARTS = {
    "fc": ["nn.Linear(WIDTH, WIDTH)", "nn.Linear(WIDTH, WIDTH, bias=False)"],
    "up": ["nn.Linear(WIDTH, 2 * WIDTH)"],
    "mlp": ["nn.Sequential(nn.Linear(WIDTH, 24), nn.SiLU(inplace=True), nn.Linear(24, WIDTH))"],
    "norm": ["nn.LayerNorm(WIDTH)", "nn.RMSNorm(WIDTH, 1e-5)", "nn.LayerNorm(WIDTH, bias=False)"],
    "drop": ["nn.Dropout(0.25)"],
}
PRODUCTS = [
    "{v} = {fc}({a})",
    "{v} = {b} + {fc}({norm}({a}))",
    "{v} = {fc}({a}) * torch.sigmoid({fc}({a}))",
    "{v} = {mlp}({a})",
    "gate, value = {up}({a}).chunk(2, -1)\n{v} = F.silu(gate) * value",
    "{v} = {up}({a})[..., 3 : 3 + WIDTH]",
    "{v} = {fc}({a}.flatten(0, 1)).view_as({a})",
    "{v} = {fc}({a}.transpose(0, 1)).transpose(0, 1)",
    "{v} = {a} @ self.matrix.T",
    "{v} = F.linear({a}, {fc}.weight * self.gain)",
]
ELEMENTWISE = [
    *(f"{{v}} = F.{name}({{a}})" for name in ("gelu", "softplus", "elu", "mish", "tanh")),
    "{v} = {a} - {k} * {b}",
    "{v} = {a} * {b}.tanh()",
    "{v} = {a} / (1 + {b}.square())",
    "{v} = torch.addcmul({a}, {b}, self.gain, value={k})",
    "{v} = torch.lerp({a}.float(), {b}.float(), {k})",
    "{v} = {a}.masked_fill(mask, {k})",
    "{v} = torch.where(~mask, {a}, {b})",
    "{v} = {a} + self.average",
    "{v} = {norm}({a})",
    "{v} = {a} * torch.rsqrt({a}.pow(2).mean(-1, keepdim=True) + 0.01) * (1 + self.gain)",
]
VIEWS_AND_MIXING = [
    "{v} = {a}.reshape(-1, WIDTH).view({a}.shape)",
    "{v} = {a}[None].squeeze(0)",
    "{v} = {a}.contiguous()",
    "{v} = {a}[:, :1].expand_as({b}) + {b}",
    "{v} = {a}.unflatten(-1, (2, -1)).flip(-2).flatten(-2)",
    "{v} = torch.cat([{a}[..., 8:], {b}[..., :8]], -1)",
    "{v} = {a}.roll(1, 1)",
    "{v} = {a} - {b}.mean((0, 1))",
    "{v} = F.softmax({a} @ {b}.mT / WIDTH, -1) @ {b}",
]
IN_PLACE = [
    "{a}.mul_({k})",
    "{a} += {b}.tanh()",
    "{a}[:, 0] = {k}",
    "{a}[..., :4].add_({k})",
    "{a}.masked_fill_(mask, {k})",
    "{v} = {fc}({a}).add_({b}).tanh_()",
    "{v} = {fc}({a})\nalias = {v}.transpose(0, 1)\n{v} *= {k}\n{v} = {v} + alias.transpose(0, 1)",
    "{v} = {fc}({a})\n{v}.data.mul_({k})",
    "{v} = {fc}({a})\n{v}.detach().tanh_()",
    "{v} = {fc}({a})\nwith torch.no_grad():\n    {v}.mul_({b}.tanh())",
]
RANDOM = [
    "{v} = {drop}({a})",
    "{v} = {b} + {drop}({fc}({a}))",
    "{v} = F.dropout({fc}({a}), 0.5, self.training, inplace=True)",
    "{v} = {a} + torch.rand({a}.shape, device={a}.device)",
    "{v} = {a} * random.uniform(0.5, 1)",
    "{drop}({a})",
]
DETACHES = [
    "{v} = {b} + {a}.detach()",
    "{v} = {b} * torch.detach({a}).tanh()",
    "{v} = {b} - {a}.data",
    "{v} = {b} + {a}.new_tensor({a})",
    "{v} = {b} + torch.tensor({a})",
    "{v} = {b} + {a}.clone().detach_()",
    "{v} = {fc}({a}.detach())",
    "{v} = {a} + ({a}.tanh() - {a}).detach()",
    "{v} = F.linear({a}, {fc}.weight.detach()) * self.gain.data",
    "with torch.no_grad():\n    {v} = {fc}({a})",
    "with torch.set_grad_enabled(self.is_on):\n    {v} = {fc}({a}) + {b}",
    "with torch.no_grad():\n    {v} = {a} * {k}\n"
    "    with torch.enable_grad():\n        {v} = {v} + {fc}({b})",
]
EFFECTS = [
    "losses.append({a}.square().mean())",
    "losses.append({fc}({a}).tanh().mean())",
    "events.append({a}.detach().clone())",
    "self.count += 1",
    "STEPS += 1",
    "config.calls += 1",
    "self.kept = {a}",
    "self.steps.add_(1)",
    "self.average.lerp_({a}.detach().float().mean((0, 1)), 0.5)",
    "self.average = self.average + {a}.detach().mean((0, 1))",
    "self.gain.data = self.gain.data.sqrt()",
    # With `@`, PyTorch's own backward pass would take the data of a later call for this one's.
    "self.matrix.data = self.matrix.data.tanh()\n{v} = F.linear({a}, self.matrix)",
    "with torch.no_grad():\n    self.shift.add_({k})\n{v} = {fc}({a}) + self.shift",
    "{v} = {fc}({a} + self.shift).tanh()\nself.shift.data.add_({k})",
    "if {a}.requires_grad:\n    {a}.register_hook(halve_gradient)",
]
SETTINGS = [
    "{v} = {a} * self.scale",
    "{v} = {a} + config.shift",
    "{v} = {a} * config.table['gain']",
    "{v} = {a} * GAIN",
    "{v} = scaled({a})",
    "{v} = self.activation({a})",
    "{v} = {a} / (1 + self.count)",
    "{v} = {a} * {a}.shape[1] ** -0.5",
    "with torch.autocast(x.device.type, enabled=False):\n    {v} = {fc}({a}.float())",
]
CONTROL_FLOW = [
    "{v} = {fc}({a}) if self.is_on else {b}",
    "{v} = {a} + {b} if self.training else {fc}({a})",
    "{v} = {fc}({a}) if x.shape[1] > 3 else {b} * {k}",
    "{v} = {a}\nfor _ in range(config.repeats):\n    {v} = {fc}({v}).tanh()",
]
GRAPH_BREAKS = [
    "{v} = {fc}({a}) if mask.sum() % 2 else {b}",
    "{v} = {a} * (1 + mask.float().mean().item())",
    "{v} = {fc}({a}) if random.random() < 0.5 else {b}",
    "{v} = untraceable({a})",
    "{v} = ReverseGradient.apply({a})",
    "{v} = checkpoint({mlp}, {a}, use_reentrant=False)",
    "torch._dynamo.graph_break()",
]
# A rounding error can move a value across a kink, so these are left out where autocast is used.
KINKS = [
    "{v} = F.relu({a})",
    "{v} = F.hardswish(3 * {a})",
    "{v} = {a}.clamp(-{k}, {k})",
    "{v} = torch.maximum({a}, {fc}({b}))",
    "{v} = {a}.masked_fill(({b} > {k}) & ~mask, 0)",
    "{v} = {fc}({a}).relu_()",
    "{v} = {fc}({a}) if {a}.max() > 2 else {b}",
]
STATEMENTS = [
    (PRODUCTS, 6),
    (ELEMENTWISE, 5),
    (VIEWS_AND_MIXING, 2),
    (IN_PLACE, 3),
    (RANDOM, 2),
    (DETACHES, 3),
    (EFFECTS, 4),
    (SETTINGS, 3),
    (CONTROL_FLOW, 1.5),
    (GRAPH_BREAKS, 0.7),
]
"""Each kind, and its weight."""

CHANGES = {
    "self.scale": "{block}.scale = {k}",
    "self.is_on": "{block}.is_on = not {block}.is_on",
    "self.activation": "{block}.activation = torch.sin",
    "self.gain": "{block}.gain = nn.Parameter({block}.gain.detach() * {k})",
    "self.average": "{block}.average.fill_({k})",
    "config.shift": "config.shift = {k}",
    "config.table": "config.table['gain'] = {k}",
    "config.repeats": "config.repeats += 1",
    "GAIN": "GAIN = {k}",
    "scaled(": "set_factor({k})",
    "self.drop": "{block}.drop0.p = {k} / 2",
    "self.norm": "{block}.norm0.eps = {k}",
}
"""Each is made only to a block whose text has the key."""
GENERAL_CHANGES = [
    "model.train(not model.training)",
    "{part}.requires_grad_(False)",
    "{block}.fc0 = nn.Linear(WIDTH, WIDTH).to({block}.gain.device)",
    "{block}.fc0.weight.data.mul_({k})",
]
HOOKS = [
    "{part}.register_forward_hook(record_output)",
    "{part}.register_forward_hook(scale_output)",
    "{part}.register_forward_pre_hook(shift_input)",
    "{part}.register_full_backward_hook(record_gradient)",
    "{block}.register_forward_pre_hook(shift_input)",
    "{block}.fc0.weight.requires_grad_().register_hook(halve_gradient)",
    "nn.modules.module.register_module_forward_hook(record_output)",
    "nn.modules.module.register_module_forward_pre_hook(shift_input)",
]

FILE = string.Template('''\
import random
import types

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH, GAIN, STEPS = 16, 1.25, 0
config = types.SimpleNamespace(shift=0.5, repeats=1, calls=0, table={"gain": 0.75})
losses, events, gradients = [], [], {}


def closures(factor):
    def set_factor(value):
        nonlocal factor
        factor = value

    return (lambda x: x * factor), set_factor


scaled, set_factor = closures(0.5)
untraceable = torch.compiler.disable(lambda x: x.sin())


class ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def record_output(module, inputs, output):
    events.append(output.detach().clone() if torch.is_tensor(output) else len(output))


def scale_output(module, inputs, output):
    return output * 0.5


def shift_input(module, inputs):
    return inputs[0] + 0.125, *inputs[1:]


def record_gradient(module, of_inputs, of_outputs):
    gradients["sum"] = gradients.get("sum", 0) + of_outputs[0].float().sum((0, -1)).mean()


def halve_gradient(gradient):
    return gradient / 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(WIDTH) + 0.5)
        self.shift = nn.Parameter(torch.zeros(WIDTH))
        self.matrix = nn.Parameter(torch.randn(WIDTH, WIDTH) / 4)
        self.register_buffer("average", torch.zeros(WIDTH))
        self.register_buffer("steps", torch.tensor(0))
        self.scale, self.is_on, self.activation = 1.5, True, torch.tanh
        self.count, self.kept = 0, None
$parts

    def forward(self, x, mask):
        global STEPS
$forward


class Stack(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(depth))

    def forward(self, x, mask):
        others = []
        for block in self.blocks:
            x, *more = block(x, mask)
            others += more
        return x, *others


def build():
    return $model


def effects(model):
    blocks = [each for each in model.modules() if isinstance(each, Block)]
    own = [(each.count, each.kept, each.average, each.steps) for each in blocks]
    return STEPS, config.calls, losses, events, gradients, own


def calls(model, hooks):
    """Yields the settings of each call. `hooks` is an ExitStack."""
    global GAIN
$calls
''')


class _Fields(dict):
    """Chooses a value for each field of a template when it is first used."""

    def __init__(self, choose):
        self.choose = choose

    def __missing__(self, name):
        value = self.choose(name)
        # Each mention of a kind of part may be another part.
        return value if name in PARTS else self.setdefault(name, value)


class _Writer:
    def __init__(self, rng):
        self.rng = rng
        self.depth = rng.choice([0, 0, 2, 3])
        """Zero for a block that is the whole model."""
        self.has_autocast = rng.random() < 0.25
        self.values, self.parts = ["x"], {}

    def _part(self, kind):
        known = [name for name in self.parts if name.startswith(kind)]
        if known and self.rng.random() < 0.15:
            return self.rng.choice(known)
        name = f"{kind}{len(known)}"
        self.parts[name] = self.rng.choice(PARTS[kind])
        return name

    def _choose(self, field):
        rng = self.rng
        if field in PARTS:
            return f"self.{self._part(field)}"
        block = f"model.blocks[{rng.randrange(self.depth)}]" if self.depth else "model"
        return {
            "v": f"v{len(self.values)}",
            "a": rng.choice(self.values[-2:]),
            "b": rng.choice(self.values),
            "k": rng.choice([0.25, 0.3, 0.7, 1.5]),
            "block": block,
            "part": f"{block}.{rng.choice([*self.parts] or [''])}",
        }[field]

    def _fill(self, template):
        text = template.format_map(fields := _Fields(self._choose))
        self.values += [fields["v"]] if "v" in fields else []
        return text

    def forward(self):
        rng = self.rng
        kinds, weights = zip(*STATEMENTS, (KINKS, 0 if self.has_autocast else 2), strict=True)
        templates = [rng.choice(each) for each in rng.choices(kinds, weights, k=rng.randint(3, 8))]
        templates.insert(rng.randrange(3), "{v} = {fc}({a})")
        lines = [self._fill(each) for each in (*templates, "{v} = {b} + {fc}({a})")]
        results = [self.values[-1], *rng.choices(self.values, k=rng.randrange(3))]
        return "\n".join([*lines, f"return [{', '.join(results)}]"])

    def calls(self, forward):
        rng, lines = self.rng, []
        changes = [change for key, change in CHANGES.items() if key in forward]
        settings = {"shape": (2, 5), "requires_grad": True, "autocast": False, "has_grad": True}
        has_hooks = False
        for index in range(4):
            if index and changes and rng.random() < 0.6:
                lines.append(self._fill(rng.choice(changes)))
            if index and rng.random() < 0.25:
                lines.append(self._fill(rng.choice(GENERAL_CHANGES)))
            if has_hooks and rng.random() < 0.6:
                has_hooks = False
                lines.append("hooks.close()")
            if rng.random() < 0.25:
                has_hooks = True
                lines.append(f"hooks.enter_context({self._fill(rng.choice(HOOKS))})")
            if index and rng.random() < 0.3:
                settings["shape"] = rng.choice([(2, 3), (3, 7), (1, 4), (2, 1), (1, 1)])
            settings["requires_grad"] ^= rng.random() < 0.1
            settings["autocast"] ^= self.has_autocast and rng.random() < 0.5
            settings["has_grad"] = rng.random() < 0.9
            settings["uses"] = rng.choice(["all", "first", "last"])
            settings["forwards"] = rng.choice([1, 1, 2])
            lines.append(f"yield {settings}")
        return "\n".join(lines)


def write_program(rng):
    """The file defines `build`, `calls` and `effects`. PyTorch may refuse its writes in place."""
    writer = _Writer(rng)
    forward = writer.forward()
    parts = "\n".join(f"self.{name} = {part}" for name, part in writer.parts.items())
    return FILE.substitute(
        parts=textwrap.indent(parts, " " * 8),
        forward=textwrap.indent(forward, " " * 8),
        model=f"Stack({writer.depth})" if writer.depth else "Block()",
        calls=textwrap.indent(writer.calls(forward), " " * 4),
    )
