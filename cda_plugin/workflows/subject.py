"""The model under study, and its logits on a data set."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from ..calibration.map import FILE_NAME
from ..data.examples import Examples
from ..data.labels import LabelCodec
from ..data.predictions import Rows
from ..errors import explained
from ..files import public_name
from ..models.adapter import Adapter, logits_for
from ..models.held_out import output_width
from ..models.inference import predict_images
from ..models.loading import adapter_for, load_model, local_folder
from ..models.wrapper import CDATemperatureWrapper
from .process import this_process, this_shard


@dataclass
class Subject:
    """A classifier as its user would load it, with any calibration that it was exported with."""

    name: str
    wrapper: CDATemperatureWrapper
    adapter: Adapter
    batch_size: int = 64
    workers: int | None = None

    @classmethod
    def load(cls, source: str, batch_size: int = 64, workers: int | None = None) -> "Subject":
        folder = local_folder(source)
        if (folder / FILE_NAME).exists():
            wrapper = CDATemperatureWrapper.from_pretrained(folder)
        else:
            wrapper = CDATemperatureWrapper(load_model(source).model)
        adapter = adapter_for(wrapper.to(this_process().device).eval().model)
        assert adapter is not None
        return cls(public_name(source), wrapper, adapter, batch_size, workers)

    def classes(self) -> int:
        with explained(
            f"Cannot run {self.name}", "Pass an image classifier that was saved with its preprocessing."
        ):
            return output_width(self.adapter)

    def logits(self, examples: Examples) -> tuple[Tensor, list[object]]:
        """Logits and raw labels. Each process runs a share of the batches, and all get every row."""
        forward = partial(logits_for, self.wrapper)
        return predict_images(self.adapter, examples, self.batch_size, self.workers, this_shard(), forward)

    def rows(self, examples: Examples, codec: LabelCodec) -> Rows:
        logits, labels = self.logits(examples)
        return Rows(logits, examples.labels(codec, labels))
