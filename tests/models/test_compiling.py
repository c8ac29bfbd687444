import pytest
import torch

from onetake.config.schema import FlowSettings, ModelSettings
from onetake.models.compiling import Compiled
from onetake.models.generators import InputShape, build_generator


def network_and_call():
    torch.manual_seed(0)
    network = build_generator(ModelSettings(width=32, depth=1), FlowSettings(), InputShape(2, 3, [0]))
    network.add_gaussian((2, 4, 4))
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    z, t = torch.randn(2, 2, 2, 4, 4), torch.tensor([0.3, 0.9])
    return network, lambda each: each(z, t, t / 2, labels=t[:, None])


def test_a_compiled_network_gives_the_plain_values_and_gradients(caplog):
    network, call = network_and_call()
    compiled = Compiled(network, backend="aot_eager", fullgraph=True)
    found, wanted = call(compiled), call(network)
    assert compiled.fast is not None, caplog.text
    assert all(weight.grad is None for weight in network.parameters())
    torch.testing.assert_close(found, wanted)
    weight = network.get_parameter("cells_in.weight")
    gradients = (torch.autograd.grad(out.square().sum(), weight) for out in (found, wanted))
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-5)


def failing(graph, inputs):
    raise OSError("no compiler")


def wrong(graph, inputs):
    return lambda *values: [2 * out for out in graph(*values)]


@pytest.mark.parametrize(("backend", "words"), [(failing, "failed"), (wrong, "other results")])
@torch.no_grad()
def test_a_bad_compiler_is_named_and_left_out(backend, words, caplog):
    torch.compiler.reset()
    network, call = network_and_call()
    assert torch.equal(call(Compiled(network, backend=backend)), call(network))
    assert words in caplog.text
