/** Numbers and names as text. */

/** As `inspector.graph.sizes.format_bytes`, for the sums that depend on what the reader opens.
 * @param {number} nbytes */
export function formatBytes(nbytes) {
  let [size, unit] = [nbytes, "B"];
  for (const larger of ["KiB", "MiB", "GiB", "TiB"]) {
    if (Math.abs(size) < 1023.95) break;
    [size, unit] = [size / 1024, larger];
  }
  return unit === "B" ? `${size} B` : `${tenths.format(size)} ${unit}`;
}

const tenths = new Intl.NumberFormat("en", {
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
  roundingMode: "halfEven",
  useGrouping: false,
});
const whole = new Intl.NumberFormat("en");

/** @param {number} nbytes */
export function formatChange(nbytes) {
  return nbytes ? `${nbytes > 0 ? "+" : "−"}${formatBytes(Math.abs(nbytes))}` : "no change";
}

/** @param {number} part @param {number} total */
export function formatShare(part, total) {
  const percent = total ? (100 * part) / total : 0;
  return percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(percent < 10 ? 1 : 0)}%`;
}

/** @param {number} number */
export const formatNumber = (number) => whole.format(number);

/** "1 node", "1,200 nodes". @param {number} number @param {string} noun */
export function count(number, noun, plural = `${noun}s`) {
  return `${formatNumber(number)} ${number === 1 ? noun : plural}`;
}

/** "2×256×768 f32". @param {Shaped} tensor */
export function formatTensor({ shape, dtype }) {
  if (!shape) return "";
  const short = dtype?.replace(/^(b?f)loat|^(i)nt|^(u)int/, "$1$2$3") ?? "";
  return `${shape.join("×") || "scalar"} ${short}`;
}

/** "model.py:12". @param {SourceLine} source */
export function formatLine({ file, line }) {
  return `${file.split("/").at(-1)}:${line}`;
}

/** @param {string} module */
export const moduleName = (module) => module || "(top level)";

/** The shares of the total at which the colour gets one step stronger. */
export const HEAT_STEPS = [0, 1 / 2048, 1 / 256, 1 / 32, 1 / 4];

/** The class that colours something by its bytes. @param {number} nbytes @param {number} total */
export function heat(nbytes, total) {
  return `heat${HEAT_STEPS.filter((step) => nbytes > step * total).length}`;
}
