import { errorCode, Policy, ResilienceError } from "tripline";
import { show } from "./show.js";

show({ Policy, ResilienceError, errorCode });
