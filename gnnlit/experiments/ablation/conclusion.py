"""The conclusion of an ablation in prose. It claims only statistically significant differences."""

from collections.abc import Iterable

from gnnlit.experiments.ablation.results import VariantRanks
from gnnlit.experiments.ablation.variants import CONTROL_VARIANTS, LITERAL_FREE_VARIANTS, VARIANTS
from gnnlit.utils.names import get_local_name

# The keys of these two are values of `MrrDifference.sign`, where 0 means not significant.
_HEADLINES = {
    1: "Your literals help",
    0: "No clear effect of your literals",
    -1: "Your literals hurt",
}
_COMPARATIVES = {1: "better than", 0: "not clearly different from", -1: "worse than"}

_BASELINE_DESCRIPTIONS = {
    "lookup": "which uses no literals",
    "messages": "which uses no literals",
    "shuffled": "which has their values shuffled",
    "presence": "which knows only who has each attribute",
}
_GROUP_TEMPLATES = {"relation": "for the relation {}", "degree": "for entities of degree {}"}
# In order of preference: a variant that uses literals, and the baselines that are fair to it.
_COMPARISONS = (
    ("full", LITERAL_FREE_VARIANTS),
    ("full", CONTROL_VARIANTS),
    ("gate", ("lookup",)),
    ("linear", ("lookup",)),
)


def format_conclusion(results: VariantRanks) -> str:
    """Summarise in a paragraph whether literals, the gate and any custom variants improve MRR."""
    sentences = [
        *_describe_literal_effect(results),
        *_describe_gate_effect(results),
        *_describe_custom_variants(results),
    ]
    if not sentences:
        return (
            "These variants do not show whether literals help. For that, compare full with "
            "messages, or gate with lookup."
        )
    if results.seed_count == 1:
        sentences.append("With one seed, the margins leave out the noise of training.")
    return " ".join(sentences)


def _describe_literal_effect(results: VariantRanks) -> list[str]:
    """Return sentences on the MRR gain from literals, or none if no suitable pair was trained."""
    comparison = _select_comparison(results)
    if comparison is None:
        return []
    variant, baseline = comparison
    gain = results.compute_gain(variant, baseline)
    sentences = [
        f"{_HEADLINES[gain.sign]}: {variant} scores {results.compute_mrr(variant):.3f} test MRR, "
        f"{gain} against {baseline}, {_BASELINE_DESCRIPTIONS[baseline]}."
    ]
    if variant == "full" and gain.sign > 0 and baseline not in CONTROL_VARIANTS:
        sentences += _describe_confounders(results)
    return sentences + _describe_group_effects(results, variant, baseline)


def _describe_gate_effect(results: VariantRanks) -> list[str]:
    """Return a sentence that compares "full" with the gateless "edges", if both were trained."""
    if not {"full", "edges"} <= results.ranks.keys():
        return []
    gain = results.compute_gain("full", "edges")
    return [f"With the gate, it is {_COMPARATIVES[gain.sign]} the literal edges alone: {gain}."]


def _describe_custom_variants(results: VariantRanks) -> list[str]:
    """Return a sentence for each user-defined variant that compares its MRR with that of "full"."""
    if "full" not in results.ranks:
        return []
    gains = {
        name: results.compute_gain(name, "full") for name in results.ranks if name not in VARIANTS
    }
    return [
        f"The variant {name} is {_COMPARATIVES[gain.sign]} full: {gain}."
        for name, gain in gains.items()
    ]


def _select_comparison(results: VariantRanks) -> tuple[str, str] | None:
    """Select the most complete trained variant that uses literals, and its strongest baseline."""
    for variant, baselines in _COMPARISONS:
        if variant in results.ranks and (baseline := _select_best_variant(results, baselines)):
            return variant, baseline
    return None


def _select_best_variant(results: VariantRanks, names: Iterable[str]) -> str | None:
    """Return the variant among `names` with the highest MRR, or None if none was trained."""
    trained_names = [name for name in names if name in results.ranks]
    return max(trained_names, key=results.compute_mrr, default=None)


def _describe_confounders(results: VariantRanks) -> list[str]:
    """Return at most one sentence on whether the gain of "full" is due to the literals' values.

    The alternatives are the mere presence of attributes, and message passing.
    """
    if control := _select_best_variant(results, CONTROL_VARIANTS):
        gain = results.compute_gain("full", control)
        claim = (
            "The values themselves matter" if gain.sign > 0 else "But it may not be their values"
        )
        return [f"{claim}: {gain} against {control}."]
    if "messages" not in results.ranks:
        return ["But messages alone may explain that: add the variant messages to find out."]
    return []


def _describe_group_effects(results: VariantRanks, variant: str, baseline: str) -> list[str]:
    """Name the relation and the degree bin with the largest significant gain, and loss, in MRR."""
    gains_by_grouping = {
        grouping: results.compute_group_gains(variant, baseline, grouping)
        for grouping in _GROUP_TEMPLATES
    }
    sentences = []
    for sign, noun in ((1, "gain"), (-1, "loss")):
        phrases = []
        for grouping, gains in gains_by_grouping.items():
            significant_groups = [name for name, gain in gains.items() if gain.sign == sign]
            if significant_groups and len(gains) > 1:
                name = max(significant_groups, key=lambda name: abs(gains[name].mean))
                group_phrase = _GROUP_TEMPLATES[grouping].format(get_local_name(name))
                phrases.append(f"{group_phrase} ({gains[name]})")
        if phrases:
            sentences.append(f"The largest clear {noun} is {' and '.join(phrases)}.")
    return sentences or ["No one relation or degree stands out from the noise."]
