import * as tripline from "tripline";
import { runUploads } from "../common/uploads.mjs";

console.log(JSON.stringify(await runUploads(tripline, process.env.UPSTREAM)));
process.exit();
