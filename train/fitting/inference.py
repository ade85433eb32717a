"""Running a model over a store's rows, and handing its outputs to propagation."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special
import torch
from torch import nn

from hopstream.storage import durable
from hopstream.storage.rows import RowArray
from hopstream.storage.runtime import Runtime
from hopstream.storage.workdir import Workdir
from hopstream.training.data.matrices import Matrix, OwnMatrix, RowFunction, spans
from hopstream.training.fitting.device import Uploader
from hopstream.training.fitting.saved import Design
from hopstream.training.graph_access import GraphAccess
from hopstream.training.models import build_model
from hopstream.training.models.inputs import Inputs, piece_rows
from hopstream.training.models.layers.gamlp import GAMLP
from hopstream.training.models.layers.heads import SIGN
from hopstream.training.models.needs import SCORING_ROWS


def restore_model(design: Design, weights: Mapping[str, Any], device: torch.device) -> nn.Module:
    model = build_model(design.settings, design.tuning, design.shape)
    model.load_state_dict({name: torch.as_tensor(value) for name, value in weights.items()})
    return model.to(device).eval()


class Scorer:
    """A trained model as a function of ascending rows. Without `label_hop`, GAMLP has no label head."""

    def __init__(
        self,
        design: Design,
        weights: Mapping[str, Any],
        inputs: Inputs,
        label_hop: Matrix | None,
        device: torch.device,
    ) -> None:
        self.model, self.uploader = restore_model(design, weights, device), Uploader(device, design.scaling)
        self.inputs, self.label_hop, self.shape = inputs, label_hop, design.shape

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return self._apply(self.model, rows, self.label_hop)

    def embeddings(self, rows: np.ndarray) -> np.ndarray:
        """The hops as the model combines them."""
        if isinstance(self.model, GAMLP) or (isinstance(self.model, SIGN) and self.model.encoders):
            return self._apply(self.model.embed, rows, None)
        return self.inputs.take(rows).astype(np.float32, copy=False)

    @torch.no_grad()
    def _apply(
        self, function: Callable[..., torch.Tensor], rows: np.ndarray, label_hop: Matrix | None
    ) -> np.ndarray:
        results = []
        size = piece_rows(self.shape.columns + self.shape.label_width)
        for piece in np.split(rows, range(size, len(rows), size)):
            arrays = [matrix.take(piece) for matrix in (self.inputs, label_hop) if matrix]
            tensors = [
                self.uploader.finish(self.uploader.copy(torch.from_numpy(array)), index == 0)
                for index, array in enumerate(arrays)
            ]
            for batch in zip(*(tensor.split(SCORING_ROWS) for tensor in tensors), strict=True):
                results.append(function(*batch).cpu().numpy())
        return np.concatenate(results)


@contextmanager
def computed_array(
    workdir: Workdir, runtime: Runtime, title: str, shape: tuple[int, int], values: RowFunction
) -> Iterator[RowArray]:
    """A sealed float32 array of `values(rows)`, which lasts as long as the context."""
    durable.make_folder(workdir.scratch)
    with tempfile.TemporaryDirectory(dir=workdir.scratch) as folder:
        array = RowArray.create(Path(folder) / "values", shape, np.float32, ("node", "class"))
        with runtime.progress(title, shape[0], "rows") as advance:

            def batches() -> Iterator[np.ndarray]:
                for rows in spans(shape[0], piece_rows(4 * shape[1])):
                    yield values(rows)
                    advance(len(rows))

            array.fill(batches())
        array.seal()
        yield array


def smoothed_logits(
    scorer: Scorer, design: Design, graph: GraphAccess, workdir: Workdir, runtime: Runtime
) -> Matrix:
    """mlp_ppr: every node's logits, after personalised PageRank."""
    shape = (scorer.inputs.shape[0], design.shape.classes)
    with computed_array(workdir, runtime, "Scoring every node", shape, scorer.logits) as logits:
        return OwnMatrix(graph.personalised_pagerank(logits, design.tuning.alpha, design.settings.steps))


def label_seeds(
    design: Design, labels_of: RowFunction, splits: Mapping[str, np.ndarray], teacher: Scorer | None
) -> RowFunction:
    """Y_0: one-hot on training rows, and the teacher's probabilities on the reliable rows of other splits."""
    settings = design.settings
    others = np.sort(np.concatenate([rows for name, rows in splits.items() if name != "train"]))

    def within(chosen: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return chosen[slice(*np.searchsorted(chosen, [rows[0], rows[-1] + 1]))]

    def values(rows: np.ndarray) -> np.ndarray:
        seeds = np.zeros((len(rows), design.shape.classes), np.float32)
        train = within(splits["train"], rows)
        given = labels_of(train)
        seeds[train - rows[0]] = (
            given == 1 if design.shape.multilabel else given[:, None] == np.arange(seeds.shape[1])
        )
        if teacher and len(candidates := within(others, rows)):
            chances = scipy.special.softmax(teacher.logits(candidates) / settings.rlu_temperature, axis=1)
            reliable = chances.max(axis=1) > settings.rlu_threshold
            seeds[candidates[reliable] - rows[0]] = chances[reliable]
        return seeds

    return values
