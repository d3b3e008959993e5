import * as tripline from "tripline";
import { runScenario } from "../common/scenario.mjs";

runScenario(tripline, process.env.UPSTREAM).then((result) => console.log(JSON.stringify(result)));
