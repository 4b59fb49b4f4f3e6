"""The search space: the settings that are searched, and their ranges around the defaults."""

from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from gnnlit.settings import Settings

BILINEAR_DECODERS = ("distmult", "complex")

SearchSpace = dict[str, BaseDistribution]


def build_search_space(defaults: Settings, requested: Settings) -> SearchSpace:
    """Return an Optuna distribution around `defaults` for each setting not set in `requested`."""
    dim = defaults.dim
    epochs = defaults.epochs
    batch_size = defaults.batch_size
    space: SearchSpace = {
        "dim": CategoricalDistribution([dim // 2, dim, 2 * dim, 4 * dim]),
        "epochs": IntDistribution(max(1, epochs // 2), 4 * epochs, log=True),
        "batch_size": IntDistribution(max(1, batch_size // 4), 2 * batch_size, log=True),
        "learning_rate": _create_log_uniform_distribution(defaults.learning_rate, 1 / 4, 2),
        "dropout": FloatDistribution(0, 0.5),
    }
    if defaults.penalty:
        space["penalty"] = _create_log_uniform_distribution(defaults.penalty, 1 / 8, 2)
    if not defaults.negatives:
        space["answer_weight"] = FloatDistribution(0, 1)
    if defaults.decoder in BILINEAR_DECODERS and not defaults.baseline:
        space["decoder"] = CategoricalDistribution(BILINEAR_DECODERS)
        if not defaults.negatives:
            space["relation_loss"] = CategoricalDistribution([0.0, 0.125, 0.5, 2.0])
    fixed_values = requested.get_explicit_values()
    return {name: distribution for name, distribution in space.items() if name not in fixed_values}


def extract_point(settings: Settings, space: SearchSpace) -> dict[str, Any]:
    """Return the values in `settings` of the searched settings, except those outside `space`."""
    values = {name: getattr(settings, name) for name in space}
    return {name: value for name, value in values.items() if _is_in_support(value, space[name])}


def round_value(value: Any) -> Any:
    """Round a float to three significant digits, for a readable config file. Pass others on."""
    return float(f"{value:.3g}") if isinstance(value, float) else value


def _create_log_uniform_distribution(
    default: float, min_factor: float, max_factor: float
) -> FloatDistribution:
    """Create a log-uniform distribution whose bounds are `default` times each factor, rounded."""
    return FloatDistribution(
        round_value(min_factor * default), round_value(max_factor * default), log=True
    )


def _is_in_support(value: Any, distribution: BaseDistribution) -> bool:
    """Return whether `value` is among the choices, or within the bounds, of `distribution`."""
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return distribution.low <= value <= distribution.high
