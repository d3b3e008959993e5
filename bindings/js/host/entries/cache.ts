// `tripline/cache`: the last good value as a fallback, and one call for all who want the same value at once.

export type { Key } from "../cache/arguments.js";
export { type Coalescer, coalesce } from "../cache/coalesce.js";
export { type LastGood, type LastGoodOptions, lastGood } from "../cache/last-good.js";
