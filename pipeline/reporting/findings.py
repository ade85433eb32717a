"""What the figures mean for the model, σ, T and K, in words. Backquotes mark settings and commands."""

import math
from typing import Any, NamedTuple

import numpy as np

from hopstream.reporting.edges import Agreement, Attention
from hopstream.reporting.hops import HopStatistics
from hopstream.reporting.report_data import ReportData
from hopstream.stages.propagation.sigma import HIGH_HOMOPHILY_SHARPNESS, LOW_HOMOPHILY_LIMIT, sigma_for
from hopstream.storage.schema import StoreSchema
from hopstream.training.fitting.baselines import beaten_in_words

# Limits on the share of its weight that an edge keeps. One applies if 95% of the edges are beyond it.
ALIKE_ABOVE = 0.95
IGNORED_BELOW = 0.01
NARROW_SPREAD = 0.9
FEWEST_EDGES = 20
NARROW_GATES = 0.1


class Finding(NamedTuple):
    title: str
    text: str
    warning: bool = False


def judge_baselines(metrics: dict[str, Any]) -> Finding | None:
    warning = beaten_in_words(metrics)
    return Finding(f"A baseline beats {metrics['model']}", warning, True) if warning else None


def judge_propagation(
    data: ReportData,
    statistics: HopStatistics | None,
    attention: Attention | None,
    agreement: Agreement | None,
) -> list[Finding]:
    schema, auto = data.schema, data.made_for_auto
    if data.featureless:
        text = (
            "Hop 0 is a column of ones, so the measures of attention and over-smoothing say nothing about "
            "σ, T or depth. `train.model=auto` learns from the degrees and the neighbours' training labels."
        )
        return [Finding("The graph has no features", text)]
    found = (
        attention and judge_sigma(schema, attention, auto),
        agreement and judge_margin(agreement),
        statistics and judge_gate(schema.propagation.get("temperature"), statistics, attention),
        statistics and judge_depth(statistics, attention, auto),
    )
    scope = "Default series: " if schema.series else ""
    return [finding._replace(title=scope + finding.title) for finding in found if finding]


def judge_sigma(schema: StoreSchema, attention: Attention, auto: bool) -> Finding | None:
    settings = schema.propagation
    if (sigma := settings.get("sigma")) is None:
        return None
    name = f"σ = {sigma:g}"
    if not attention.median_distance:
        return Finding(
            f"{name} has nothing to work on",
            "The two ends of every sampled edge have the same features, so every neighbour counts alike "
            "whatever σ is. Check the features.",
            True,
        )
    low, middle, high = attention.factors[:, ::2].T
    remedy = _remedy_under_auto(schema) if auto else _sigma_range(attention)
    if low[0] >= ALIKE_ABOVE:
        return Finding(
            f"{name} is so large that every neighbour counts alike",
            f"In {_span(attention.hops, low >= ALIKE_ABOVE)}, 95% of the edges keep at least "
            f"{ALIKE_ABOVE:.0%} of their weight, so local attention does next to nothing. {remedy}",
            True,
        )
    # Renormalised, many faint neighbours can still outweigh the self loop.
    neighbours = schema.graph["entries"] / schema.graph["nodes"]
    faint = high < IGNORED_BELOW / (max(1, neighbours) if settings["renormalize"] else 1)
    if faint[0]:
        return _too_small(name, schema, attention.hops, faint, remedy)
    text = (
        f"In hop 1 the median edge keeps {middle[0]:.1%} of its weight, and nine in ten keep "
        f"{low[0]:.1%} to {high[0]:.1%}."
    )
    if middle[0] < IGNORED_BELOW and not settings["renormalize"]:
        return Finding(f"{name} is small: at first, most edges are ignored", f"{text} {remedy}")
    if low[0] >= NARROW_SPREAD * high[0]:
        text += " A smaller σ would set them further apart."
        return Finding(f"{name} damps all neighbours about equally", text)
    return Finding(f"{name} tells near neighbours from far ones", text)


def _sigma_range(attention: Attention) -> str:
    sharp, mild = (sigma_for(attention.median_distance, rate) for rate in (1, HIGH_HOMOPHILY_SHARPNESS))
    return (
        f"Try `propagate.sigma` from {sharp:.2g} to {mild:.2g}, where a typical neighbour keeps "
        f"{math.exp(-1):.0%} to {math.exp(-HIGH_HOMOPHILY_SHARPNESS):.0%} of its weight. "
        "Or try `hopstream tune`, or `train.model=auto`, which adds series that have no σ."
    )


def _remedy_under_auto(schema: StoreSchema) -> str:
    """No range is given: `auto` would apply it to its standardised features too, whose distances differ."""
    if schema.derived_sigma:
        return "`train.model=auto` weighs this series against others on validation data, so σ can stay."
    return "`propagate.sigma=auto` derives a σ for each NPA series, to suit the scale of its features."


def _too_small(name: str, schema: StoreSchema, hops: list[int], faint: np.ndarray, remedy: str) -> Finding:
    settings = schema.propagation
    text = f"In {_span(hops, faint)}, 95% of the edges keep less than {IGNORED_BELOW:.0%} of their weight"
    if settings["renormalize"] and settings["self_loops"] == "none":
        return Finding(
            f"{name} is so small that only the nearest neighbours count",
            f"{text}. Renormalising hands a row's weight to its nearest neighbours, unless every factor "
            f"rounds to 0. {remedy}",
            True,
        )
    text += ", so a node takes next to nothing from its neighbours."
    if not faint.all():
        text += " Later the rows draw closer together, and some edges begin to count."
    homophily = (schema.derived_sigma or {}).get("training_homophily")
    if intended := homophily is not None and homophily < LOW_HOMOPHILY_LIMIT:
        text += (
            " `propagate.sigma=auto` chose this on purpose: among training nodes, neighbours share a class "
            "little or no more often than chance."
        )
    scope = "" if faint.all() else " at first"
    return Finding(f"{name} is so small that the graph is ignored{scope}", f"{text} {remedy}", not intended)


def _span(hops: list[int], holds: np.ndarray) -> str:
    """Names the leading `hops` for which `holds` is true."""
    if holds.all() and len(hops) > 1:
        return "every hop"
    last = hops[int(np.cumprod(holds).sum()) - 1]
    return "hop 1" if last == 1 else f"hops 1 to {last}"


def judge_margin(agreement: Agreement) -> Finding | None:
    first, plain = agreement.margins.get(1), agreement.plain_margin
    rarer = len(agreement.sample) * min(agreement.homophily, 1 - agreement.homophily)
    if first is None or plain is None or rarer < FEWEST_EDGES:
        return None
    gain = (1 + first) / (1 + plain) if plain > -1 else 1
    if abs(gain - 1) < 0.01:
        title = "Attention hardly tells edges within a class from edges between classes"
    else:
        title = f"Attention favours edges {'within a class' if gain > 1 else 'between classes'}"
    return Finding(
        title,
        f"In hop 1 the mean edge within a class weighs {_against(first)} the mean edge between classes: "
        f"that is the Edge Weight Margin. Without attention it would weigh {_against(plain)} that edge.",
    )


def _against(margin: float) -> str:
    if abs(margin) < 0.0005:
        return "the same as"
    if margin >= 1:
        return f"{1 + margin:.3g} times as much as"
    return f"{abs(margin):.1%} {'more' if margin > 0 else 'less'} than"


def _ignores_neighbours(attention: Attention | None) -> bool:
    """Rows then keep their direction from hop to hop, and their cosines say nothing about T or depth."""
    return attention is not None and attention.factors[0, 2] < IGNORED_BELOW


def judge_gate(
    temperature: float | None, statistics: HopStatistics, attention: Attention | None
) -> Finding | None:
    if statistics.gates is None or _ignores_neighbours(attention):
        return None
    low, high = statistics.gates[:, 0].min(), statistics.gates[:, -1].max()
    text = (
        f"In every hop, nine in ten nodes or more take {low:.1%} to {high:.1%} of their new row from the "
        "sum that they gather, and the rest from their old row."
    )
    if high - low < NARROW_GATES:
        text += " A smaller T would hold back the nodes that are already smooth."
        return Finding(f"T = {temperature:g} gates all nodes about equally", text)
    return Finding(f"T = {temperature:g} holds back the nodes that are already smooth", text)


def judge_depth(statistics: HopStatistics, attention: Attention | None, auto: bool) -> Finding | None:
    if _ignores_neighbours(attention):
        return None
    counts = statistics.first_over_smoothed
    shares = np.cumsum(counts[:-1]) / counts.sum()
    if shares[-1] < 0.5:
        return Finding(
            f"Most nodes are still changing at hop {len(shares)}",
            f"{shares[-1]:.0%} of the nodes have been over-smoothed by then.",
        )
    hop = int(np.argmax(shares >= 0.5)) + 1
    advice = (
        "`train.model=auto` compares several depths itself."
        if auto
        else "compare values of `train.hops` on validation data, which needs no new propagation."
    )
    return Finding(
        f"Most nodes are over-smoothed by hop {hop}",
        f"By then the rows of {shares[hop - 1]:.0%} of the nodes have come to point almost the same way as "
        "their neighbourhood, so a further hop changes them little. Small changes add up and may still "
        f"help: {advice}",
    )
