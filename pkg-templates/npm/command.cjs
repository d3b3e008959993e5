#!/usr/bin/env node
// The `tripline` command. Loading the wasm runs its `main`.

process.stdout.on("error", (error) => {
  // A reader such as `head` has seen all that it wanted.
  if (error.code !== "EPIPE") throw error;
});
require("./tripline.cjs");
