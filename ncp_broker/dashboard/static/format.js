/** @file Formatting of values for display. */

const BYTE_UNITS = ["bytes", "kB", "MB", "GB"];
const AGE_UNITS = [
  { symbol: "d", seconds: 86_400 },
  { symbol: "h", seconds: 3600 },
  { symbol: "min", seconds: 60 },
];

/** Returns the last component of a POSIX or Windows `path`. */
export function getBaseName(path) {
  return path.split(/[\\/]/).findLast(Boolean) ?? path;
}

/** Formats `count` with a singular `noun`: "1 note", "1,200 notes". */
export function formatCount(count, noun) {
  const suffix = count === 1 ? "" : "s";
  return `${count.toLocaleString("en")} ${noun}${suffix}`;
}

/** Formats a snake_case `identifier` as words. */
export function formatIdentifier(identifier) {
  return identifier.replaceAll("_", " ");
}

/** Formats `byteCount` in decimal units: "1.5 MB". */
export function formatBytes(byteCount) {
  const magnitude = Math.floor(Math.log10(byteCount || 1) / 3);
  const unitIndex = Math.min(magnitude, BYTE_UNITS.length - 1);
  const amount = Number((byteCount / 1000 ** unitIndex).toFixed(1));
  return `${amount} ${BYTE_UNITS[unitIndex]}`;
}

/** Formats `ageSeconds` in its largest whole unit: "3 h ago". */
export function formatAge(ageSeconds) {
  const unit = AGE_UNITS.find(({ seconds }) => ageSeconds >= seconds);
  if (!unit) return "just now";
  return `${Math.floor(ageSeconds / unit.seconds)} ${unit.symbol} ago`;
}
