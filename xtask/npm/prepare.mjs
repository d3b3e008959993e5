// npm runs this when the package is installed from git, or packed.

import { spawnSync } from "node:child_process";

const { error, status } = spawnSync("cargo", ["xtask", "build", "npm"], { stdio: ["ignore", 2, 2] });
if (error) console.error(`tripline: building from source needs Rust's cargo on PATH (${error.message})`);
process.exitCode = status ?? 1;
