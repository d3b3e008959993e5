// What the subpaths need of the engine. They import it from "tripline", so that a process has one engine.

import { configRules } from "./config-rules.js";
import { Fleet } from "./fleet.js";
import { measure } from "./telemetry.js";

/** @internal */
export const internals = { configRules, Fleet, measure };
