"""A synthetic manufacturing process, its runs, and the subset of its effects known as rules."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gnnlit.errors import GnnlitError
from gnnlit.procedural.rules import Rules

MAX_PARAMETER_VALUE = 255
MAX_RATING = 10  # a rating of 0 means no defect
MAX_DEFECTS_PER_RUN = 3


@dataclass(frozen=True, eq=False)
class Process:
    """A linear process: `effects` [quality, parameter] is the correct change per rating point.

    Most effects are 0. `rules` holds the known subset of the others.
    """

    effects: pd.DataFrame
    rules: Rules

    def get_rule_effects(self) -> pd.DataFrame:
        """Return `effects` as the rules state them, 0 elsewhere, for the qualities with rules."""
        effects = self.rules.frame().pivot(index="quality", columns="parameter", values="value")
        return effects.reindex(self.rules.qualities, columns=self.effects.columns).fillna(0.0)

    def sample_runs(
        self, run_count: int, seed: int, noise: float = 0.1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample process runs, each with one to three defects that are rated from 1 to 10.

        Each defect's contribution to a change has a normal error whose standard deviation is
        `noise` times that contribution.

        Returns:
            The ratings [run_count, len(rules.qualities)], and the parameter changes
            [run_count, parameter_count] that correct the defects.
        """
        generator = np.random.default_rng(seed)
        effects = self.effects.loc[self.rules.qualities].to_numpy()
        random_ranks = generator.permuted(np.tile(np.arange(len(effects)), (run_count, 1)), axis=1)
        is_defect = random_ranks < generator.integers(1, MAX_DEFECTS_PER_RUN + 1, (run_count, 1))
        ratings = np.where(is_defect, generator.integers(1, MAX_RATING + 1, is_defect.shape), 0.0)
        standard_deviations = noise * np.sqrt(ratings**2 @ effects**2)
        return ratings, generator.normal(ratings @ effects, standard_deviations)


def generate_process(
    seed: int = 42,
    *,
    qualities: int = 14,
    parameters: int = 46,
    density: float = 0.1,
    known: float = 0.75,
) -> Process:
    """Generate a random process with the paper's generator, whose sizes are the defaults.

    Args:
        density: The fraction of (quality, parameter) pairs that have a nonzero effect.
        known: The fraction of those pairs that become rules.
    """
    effect_count = int(qualities * parameters * density)
    rule_count = int(effect_count * known)
    if min(qualities, parameters, rule_count) < 1 or max(density, known) > 1 or seed < 0:
        raise GnnlitError(
            f"Cannot generate rules with qualities={qualities}, parameters={parameters}, "
            f"density={density}, known={known} and seed={seed}. density and known are fractions "
            "from 0 to 1, the product of the first four must be at least 1, and seed at least 0."
        )
    generator = np.random.default_rng(seed)
    pairs = _sample_dependent_pairs(qualities, parameters, effect_count, generator)
    # Across the ratings, a parameter moves linearly between a low and a high value, either way.
    low = MAX_PARAMETER_VALUE * generator.uniform(0, 0.1, effect_count)
    high = MAX_PARAMETER_VALUE * generator.uniform(0.9, 1, effect_count)
    values = generator.choice([-1, 1], effect_count) * (high - low) / MAX_RATING
    matrix = np.zeros((qualities, parameters))
    matrix[*pairs.T] = values
    effects = pd.DataFrame(
        matrix,
        index=_generate_names("quality", qualities),
        columns=_generate_names("parameter", parameters),
    )
    all_rules = pd.DataFrame(
        {
            "quality": effects.index[pairs[:, 0]],
            "parameter": effects.columns[pairs[:, 1]],
            "value": values,
        }
    )
    rule_rows = generator.choice(effect_count, rule_count, replace=False)
    rules = Rules.from_frame(all_rules.iloc[rule_rows], f"synthetic rules (seed {seed})")
    return Process(effects, rules)


def generate_rules(seed: int = 42) -> Rules:
    """Generate 48 rules as the paper does. For other sizes, use `generate_process(...).rules`."""
    return generate_process(seed).rules


def _sample_dependent_pairs(
    quality_count: int, parameter_count: int, pair_count: int, generator: np.random.Generator
) -> np.ndarray:
    """Sample distinct (quality, parameter) index pairs, of shape [pair_count, 2].

    A random number of parameters get random degrees. Each then picks random qualities, preferring
    those that have no parameter yet.
    """
    used_parameter_count = generator.integers(
        math.ceil(pair_count / quality_count), min(parameter_count, pair_count) + 1
    )
    degrees = np.ones(used_parameter_count, int)
    for _ in range(pair_count - used_parameter_count):
        degrees[generator.choice(np.flatnonzero(degrees < quality_count))] += 1
    pairs: list[tuple[int, int]] = []
    reuse_penalties = np.zeros(quality_count)
    for parameter, degree in zip(generator.permutation(parameter_count), degrees, strict=False):
        qualities = np.argsort(reuse_penalties + generator.random(quality_count))[:degree]
        reuse_penalties[qualities] = 1
        pairs += [(quality, parameter) for quality in qualities]
    return np.array(pairs)


def _generate_names(prefix: str, count: int) -> list[str]:
    """Generate `count` numbered names, zero-padded so that they sort in order: prefix_01, ..."""
    digit_count = len(str(count))
    return [f"{prefix}_{number:0{digit_count}}" for number in range(1, count + 1)]
