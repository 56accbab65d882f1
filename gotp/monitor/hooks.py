"""Read-only hooks on the residual stream of a `transformers` model."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from gotp_verifier import InputError


def find_blocks(model: Any) -> Any:
    import torch

    count = model.config.get_text_config().num_hidden_layers
    for module in model.get_decoder().modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == count:
            return module
    raise InputError(f"{type(model).__name__} has no list of {count} decoder layers to watch")


@contextmanager
def tap(model: Any, layers: Iterable[int], see: Callable[[int, Any], None]) -> Iterator[None]:
    """`see` gets a layer's number and its [batch, token, width] stream, where 0 is the embedding. It must not write."""
    blocks = find_blocks(model)

    def before(_: Any, arguments: Any, named: Any) -> None:
        see(0, arguments[0] if arguments else named["hidden_states"])

    def after(layer: int, _: Any, __: Any, output: Any) -> None:
        see(layer, output[0] if isinstance(output, tuple) else output)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(
                blocks[layer - 1].register_forward_hook(partial(after, layer))
                if layer
                else blocks[0].register_forward_pre_hook(before, with_kwargs=True)
            )
        yield
