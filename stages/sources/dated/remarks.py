"""What a dated run says about its times, once they are surveyed."""

import logging

import numpy as np

from hopstream.stages.sources.dated.node_dates import TimeColumn
from hopstream.stages.sources.dated.reader import TimelineReader
from hopstream.stages.sources.edges.files import RelationFile
from hopstream.stages.sources.formats import words

log = logging.getLogger("hopstream")

GRAINS = {"year": "datetime64[Y]", "month": "datetime64[M]", "day": "datetime64[D]"}


def remark_on_times(times: TimelineReader) -> None:
    for column in filter(None, [*times.edge_times.values(), times.label_times]):
        _warn_of_undated(column, "They are left out.")
    for column in times.births.values():
        _warn_of_undated(column, "They begin with their first edge.")
    for file in times.files.relations:
        if file.name in times.edge_times:
            _remark_on_edges(times, file)
        else:
            log.info("%s has no times, so its edges are there as soon as their ends are.", file.opened.name)
    if times.settings.has_dated_labels:
        _warn_of_late_ends(times)
    if times.settings.has_dated_labels and times.clock.has_dates:
        _warn_of_coarse_times(times)
    if not times.files.trained:
        _remark_on_node_columns(times)


def _warn_of_undated(column: TimeColumn, fate: str) -> None:
    if (survey := column.survey).undated:
        share = f"{survey.undated:,} of {survey.rows:,}"
        log.warning("%s: %s rows have no date. %s", column.selection.name, share, fate)


def _remark_on_edges(times: TimelineReader, file: RelationFile) -> None:
    own, name, trained = times.edge_times[file.name], file.opened.name, times.files.trained_relation(file)
    if trained and own.survey.first > trained.first + times.period:
        log.warning(
            "%s begins on %s, but in training the events began on %s. Each node's history is cut short, "
            "which skews its score. Give the earlier events too.",
            *(name, times.clock.show(own.survey.first), times.clock.show(trained.first)),
        )
    columns = times.columns[file.name]
    kinds = ", ".join(
        f"{words.show(each.name)} ({'category' if each.slots else 'number'})" for each in columns
    )
    log.info("%s is dated by %s. Its own columns: %s.", name, *own.selection.titles, kinds or "none")
    for column, holding in times.unused_columns[file.name].items():
        log.info("%s: leaving out column %s, which holds %s.", name, words.show(column), holding)


def _warn_of_late_ends(times: TimelineReader) -> None:
    show, end, file = times.clock.show, times.calendar.end, times.files.labelling
    if times.first_example > end:
        log.warning(
            "The labels are dated from %s, but the data ends on %s, so every example sees all of it. If "
            "it holds what the labels tell of, the score flatters: correct source.labels.time.",
            *map(show, (times.first_example, end)),
        )
    if file and (own_end := times.calendar_of(file).end) + times.period < end:
        log.warning(
            "%s ends on %s, but the data on %s. `predict` scores as of the latter, when every node seems "
            "to have been idle since: give it `--at`, or end the files together.",
            *(file.opened.name, show(own_end), show(end)),
        )


def _warn_of_coarse_times(times: TimelineReader) -> None:
    """A month stands for its first moment. The edges that give the labels are cut at the same times."""
    labelling, dates = times.files.labelling, np.array([times.first_example])
    if labelling:
        dates, _ = times.calendar_of(labelling).cuts()
    elif times.label_times:
        dates = _some_times(times.label_times)
    for name, column in times.edge_times.items():
        survey = column.survey
        if not survey.is_whole or survey.first == survey.last or (labelling and name == labelling.name):
            continue
        own = _some_times(column)
        grain = next((grain for grain in GRAINS if _are_starts(own, grain)), "day")
        if not _are_starts(dates, grain):
            log.warning(
                "%s is dated by the %s, and some examples fall within one, so they see all of it. If that "
                "tells of their labels, the score flatters: date each row by the start of the next %s.",
                *(column.selection.name, grain, grain),
            )


def _some_times(column: TimeColumn) -> np.ndarray:
    """Those of the first batch, and the earliest and the latest."""
    (cells,), place = next(column.selection.table.batches(column.selection.values))()
    times = column.read(cells, place)
    return np.append(times[~np.isnan(times)], [column.survey.first, column.survey.last])


def _are_starts(times: np.ndarray, grain: str) -> bool:
    moments = times.astype("datetime64[s]")
    return bool((moments == moments.astype(GRAINS[grain])).all())


def _remark_on_node_columns(times: TimelineReader) -> None:
    schema = times.files.schema({})
    for own in times.files.types:
        for name in schema.node_dates.get(own.name, ()):
            if name not in schema.usable_dates(own.name):
                log.warning(
                    "%s: leaving out column %s. A date that later events overwrite shows an earlier "
                    "example whether any are to come. If this one never changes, rename it.",
                    *(times.node_dates[own.name].table.name, words.show(name)),
                )
        if own.features:
            log.info(
                "The columns of %s are taken to be known from the start. List any that later events "
                "changed, such as a total, in %s.exclude.",
                *(own.features.file.path, own.features.file.setting),
            )
