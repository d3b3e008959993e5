// Writes the engine as printable ASCII that compresses almost as well as its bytes do. Gzipped, base64 is 30%
// larger than they are and hex 12%; this is 1%.
//
// The 90 most common bytes take one character each, and the others two. A table maps them back.

import { execFileSync } from "node:child_process";

const PREFIXES = ["", " ", "!"];
const PAGE_SIZE = 128;
/** From `#` to `~`, less the two that a string or an inline script would have to escape. */
const CHARACTERS = Array.from({ length: 92 }, (_, index) => String.fromCharCode(35 + index)).filter(
  (character) => !"\\<".includes(character),
);

/** The source of the module `tripline:packed-engine`. */
export function packedEngine(bytes, unpackerSource) {
  const counts = new Array(256).fill(0);
  for (const byte of bytes) counts[byte]++;
  const byFrequency = [...counts.keys()].sort((a, b) => counts[b] - counts[a]);

  const codes = [];
  const table = new Array(PREFIXES.length * PAGE_SIZE).fill(0);
  for (const [rank, byte] of byFrequency.entries()) {
    const page = Math.floor(rank / CHARACTERS.length);
    const character = CHARACTERS[rank % CHARACTERS.length];
    codes[byte] = PREFIXES[page] + character;
    table[page * PAGE_SIZE + character.charCodeAt(0)] = byte;
  }

  const unpacker = execFileSync("node_modules/.bin/wasm-as", [unpackerSource, "--output", "-"]);
  return `export const text = "${Array.from(bytes, (byte) => codes[byte]).join("")}";
    export const table = [${table}];
    export const unpacker = [${[...unpacker]}];`;
}
