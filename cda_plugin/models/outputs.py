"""What a wrapped model returns."""

from collections.abc import MutableMapping
from typing import Any

from torch import Tensor
from torch.utils._pytree import MappingKey, register_pytree_node

from ..losses.base import logits_key


class ClassifierOutput(dict[str, Tensor]):
    """A dict whose keys are also attributes. The Trainer would read a bare tensor's row 0 as the loss."""

    def __getattr__(self, name: str) -> Tensor | None:
        if name not in self and name != "loss":
            raise AttributeError(name)
        return self.get(name)


# So that torch.export can look inside it.
register_pytree_node(
    ClassifierOutput,
    lambda output: (list(output.values()), list(output)),
    lambda values, keys: ClassifierOutput(zip(keys, values, strict=True)),
    serialized_type_name="cda_plugin.ClassifierOutput",
    flatten_with_keys_fn=lambda output: ([(MappingKey(k), v) for k, v in output.items()], list(output)),
)


def with_logits(output: Any, logits: Tensor) -> Any:
    """The same kind of output, with other logits."""
    key = logits_key(output)
    if key is None:
        return logits
    if isinstance(output, (tuple, list)):
        items = [logits if index == key else item for index, item in enumerate(output)]
        return type(output)(*items) if hasattr(output, "_fields") else type(output)(items)
    if isinstance(output, MutableMapping):
        output[key] = logits
    else:
        output.logits = logits
    return output
