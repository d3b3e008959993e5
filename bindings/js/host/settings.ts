// A policy's settings and states. Both are generated from the core's tables.

import { STATES } from "../generated/constants.js";

export type * from "../generated/settings.js";
export { STATES };
export type State = (typeof STATES)[number];
