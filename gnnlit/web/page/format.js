// Formatting of numbers, counts and literal values for display.

const MAX_YEAR = 9999;

/** Format a number with thousands separators and at most 10 significant digits. */
export const formatNumber = value => value.toLocaleString("en", {maximumSignificantDigits: 10});

/** Format a count with its singular or plural noun: "1 fact", "2,000 facts". */
export function formatCount(count, noun, plural = `${noun}s`) {
  return `${formatNumber(count)} ${count === 1 ? noun : plural}`;
}

/** Format a fraction as a percentage that is never rounded to 0% or 100%. */
export function formatPercent(fraction) {
  if (fraction == null) return "–";
  if (fraction > 0.995) return ">99%";
  if (fraction < 0.005) return "<1%";
  return `${Math.round(100 * fraction)}%`;
}

/** Format a literal value. An integer that may be a year gets no thousands separator. */
export function formatLiteral(value) {
  if (typeof value !== "number") return value;
  return Number.isInteger(value) && Math.abs(value) <= MAX_YEAR ? String(value) : formatNumber(value);
}

/** Format a duration in whole seconds, or in minutes above 90 seconds. */
export function formatDuration(seconds) {
  return seconds > 90 ? `${Math.round(seconds / 60)} min` : `${Math.ceil(seconds)} s`;
}
