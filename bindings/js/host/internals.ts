// What the subpaths need of the engine. They import it from "tripline", so that a process has one engine.

import { attemptHook } from "./call/attempt.js";
import { configRules } from "./config/rules.js";
import { Fleet } from "./fleet.js";
import { serverRules } from "./server/rules.js";
import { measure } from "./telemetry.js";

/** @internal */
export const internals = { attemptHook, configRules, Fleet, measure, serverRules };
