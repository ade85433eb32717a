"""`propagate.series`: ways of asking, inheritance, and mistakes."""

import re

import pytest

from hopstream.config.loading import as_overrides, load_settings, split_arguments
from hopstream.config.series import series_of
from hopstream.storage.errors import InputError


def from_words(*words):
    return series_of(load_settings(*split_arguments(words)).light_by_default())


def test_yaml_the_command_line_and_python_agree(tmp_path):
    (config := tmp_path / "config.yaml").write_text("propagate: {series: {known: {of: labels, hops: 2}}}")
    python = load_settings(
        None, [{"propagate": {"series": {"known": {"of": "labels", "hops": 2}}}}]
    ).light_by_default()
    expected = series_of(python)
    assert list(expected) == ["known"] and series_of(load_settings(None, [as_overrides(python)])) == expected
    assert from_words(str(config)) == expected
    assert from_words("propagate.series.known.of=labels", "propagate.series.known.hops=2") == expected
    assert from_words(str(config), "propagate.series.known.folds=4")["known"].hops == 2
    for removal in ("propagate.series.known=null", "propagate.series=null"):
        assert from_words(str(config), removal) == {}


def test_unset_keys_are_inherited_but_labels_take_the_neighbours_mean():
    series = from_words(
        *("propagate.hops=2", "propagate.r=1", "propagate.dtype=float16", "graph.direction=in"),
        "propagate.series={same: {}, known: {of: labels}}",
    )
    keys = ("direction", "method", "r", "self_loops", "dtype", "stored_hops")
    assert [getattr(series["same"], key) for key in keys] == ["in", "npa", 1, "one", "float16", (0, 1, 2)]
    assert [getattr(series["known"], key) for key in keys] == ["in", "plain", 0, "none", "float32", (1, 2)]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("x.off=labels", "propagate.series.x.off is not a setting. Did you mean propagate.series.x.of?"),
        ("x.keep=splits", "propagate.series.x.keep is not a setting. See docs/settings.md."),
        ("of=labels", "propagate.series.of must be a mapping of settings"),
        (
            "x.of=label",
            "propagate.series.x.of cannot be 'label'. Expected: 'features', 'labels' or 'degrees'.",
        ),
        ("x.folds=33", "propagate.series.x.folds cannot be '33'. Expected: less than or equal to 32."),
        ("x.folds=4", "propagate.series.x: folds is for a series of labels, so leave it out."),
        ("x={of: labels, method: npa}", "for labels set method to plain or sample"),
        ("default.hops=1", "propagate.series: a series cannot be called 'default'."),
        ("a/b.hops=1", "a series cannot be called 'a/b'. Use up to 64 lower-case letters"),
        ("x.stored_hops=[5]", "the series ends at hop 3. Set propagate.series.x.hops=5"),
        ("x={of: labels, hops: 0}", "Set propagate.series.x.hops to 1 or more."),
        ("x={method: sample, stored_hops: [0]}", "Take 0 out of propagate.series.x.stored_hops."),
    ],
)
def test_a_mistake_names_its_setting(setting, message):
    with pytest.raises(InputError, match=re.escape(message)):
        from_words(f"propagate.series.{setting}")
