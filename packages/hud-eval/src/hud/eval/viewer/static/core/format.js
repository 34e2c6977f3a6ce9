// Numbers and times as text.

// As the command line: three decimals, unless they would pass off a near miss as exactly 0 or 1.
export function figure(value) {
  if (value == null) return "–";
  if (Math.abs(value) >= 1e6)
    return value
      .toExponential(2)
      .replace(/\.?0*e/, "e")
      .replace(/\+(\d)$/, "+0$1");
  const text = fixed(value, 3).replace(/^-(0\.000)$/, "$1");
  const isNearMiss = (text === "0.000" || text === "1.000") && Math.abs(value - text) >= 1e-6;
  return isNearMiss ? fixed(value, 6).replace(/0+$/, "") : text;
}

// Python rounds an exact tie, such as 1/16, to even, and toFixed rounds it up.
function fixed(value, digits) {
  const isTie = Math.abs((value * 2 ** (digits + 1)) % 2) === 1;
  const scale = 10 ** digits;
  return (isTie ? (2 * Math.round((value * scale) / 2)) / scale : value).toFixed(digits);
}

// For a cell of the grid. What is not 0 or 1 never reads as either.
export function brief(value) {
  const [size, sign] = [Math.abs(value), value < 0 ? "-" : ""];
  if (size >= 999.5) return value.toExponential(0).replace("+", "");
  if (size < 1e-9) return "0";
  if (size >= 9.95 || Math.abs(size - Math.round(size)) < 1e-9) return value.toFixed(0);
  if (size < 0.005) return sign ? "<0" : ">0";
  if (size >= 1.05) return value.toFixed(1);
  const text = fixed(size, 2);
  if (text === "1.00") return sign ? "-1.0" : size < 1 ? "<1" : ">1";
  return sign + text.replace(/^0/, "");
}

export const signed = (value) => (value > 0 ? "+" : "") + figure(value);
export const span = (interval, each = figure) => (interval ? interval.map(each).join(" to ") : "–");
export const whole = (value) => value.toLocaleString("en-US");
export const count = (value, noun) => `${whole(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${100 * Math.min(1, Math.max(0, share))}%`;

export function duration(seconds) {
  if (seconds == null || Number.isNaN(seconds)) return "–";
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const rounded = Math.round(seconds);
  if (rounded < 3600) return `${Math.floor(rounded / 60)} min ${rounded % 60} s`;
  return `${Math.floor(rounded / 3600)} h ${Math.floor((rounded % 3600) / 60)} min`;
}

export function dollars(amount) {
  if (typeof amount !== "number") return "–";
  if (amount > 0 && amount < 0.00005) return `$${amount.toFixed(9)}`.replace(/0+$/, "");
  if (amount > 0 && amount < 1) return `$${fixed(amount, 4)}`;
  return `$${fixed(amount, 2).replace(/\B(?=(\d{3})+\.)/g, ",")}`;
}

// A part of the cost is never passed off as the whole.
export function cost(usage) {
  if (usage?.cost_usd == null) return usage?.llm_call_count ? "unknown" : "–";
  return (usage.unpriced_calls ? "≥ " : "") + dollars(usage.cost_usd);
}

export function tokens({ prompt_tokens: read, completion_tokens: written }) {
  const short = (value) =>
    (value ?? 0).toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
  return read || written ? `${short(read)} in, ${short(written)} out` : null;
}

export function moment(time) {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return "";
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const style = {
    year,
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  };
  return date.toLocaleString("en-US", style);
}

export const bytes = (size) =>
  size < 1000
    ? `${size} bytes`
    : size < 1e6
      ? `${Math.round(size / 1e3)} kB`
      : `${(size / 1e6).toFixed(1)} MB`;
