"""The data that forecasts and links are predicted from: that of the training, or new files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hopstream.config.loading import load_settings
from hopstream.config.settings import Settings
from hopstream.execution.planner import source_of
from hopstream.jobs.job import Goal, Job
from hopstream.jobs.recipes import Recipes
from hopstream.questions import is_published
from hopstream.stages.dataset import Source
from hopstream.stages.sources.contents import require_inputs_unchanged
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir
from hopstream.training.predicting.prediction import open_stores
from hopstream.training.saved.model_folder import SavedModel

ASKED_STORE = "asked.zarr"


@contextmanager
def job_on_data(
    workdir: Workdir,
    model: SavedModel,
    runtime: Runtime,
    is_new: bool,
    files: Callable[[], tuple[Settings, Source]],
) -> Iterator[Job]:
    """In the model's own workdir if that holds the data. Otherwise `files` are read into that of new data."""
    if not is_new:
        remedy = "Repeat `hopstream run` to train on it, or give it to predict as a source setting."
        require_inputs_unchanged(workdir, remedy)
        open_stores(workdir, model, ())
        if recipes := _trained_data(workdir, model):
            yield Job(recipes, workdir, runtime, workdir.scratch / ASKED_STORE)
            return
    settings, source = files()
    with Workdir.locked(workdir.new_data) as home:
        recipes = Recipes(settings, source.open(home, runtime), home)
        yield Job(recipes, home, runtime, home.scratch / ASKED_STORE)
        home.discard_unused()


def _trained_data(workdir: Workdir, model: SavedModel) -> Recipes | None:
    """None if the files have moved, the workdir was cleaned, or no run of it made the model's store."""
    if model.stores[0]["location"]:
        return None
    try:
        settings, source = source_of(load_settings(overrides=[workdir.state()["settings"]]))
        dataset = source.peek(workdir)
    except InputError:
        return None
    recipes = dataset and Recipes(settings, dataset, workdir)
    return recipes if recipes and is_published(recipes, Goal()) else None
