// Copies a user's object before the engine reads it. A getter that threw inside wasm would skip the
// engine's clean-up, and leak its stack until every policy failed.

import * as engine from "../../generated/engine.js";
import { MAX_BYTES, MAX_DEPTH, TOO_DEEP, TOO_LARGE } from "./limits.js";

type Entry = [key: string, value: unknown];

const IN_OPTIONS = "it belongs in the options, which come after the settings";
/** Where the functions go that are often put into the settings. */
const RIGHT_PLACES = new Map([
  ["fallback", "a fallback function is an option of each call"],
  ["classify", IN_OPTIONS],
  ["clock", IN_OPTIONS],
  ["logger", IN_OPTIONS],
]);

/** The engine reads this as a map. A key may repeat, as in a properties file, so that the engine can say so. */
class Entries extends Map<string, unknown> {
  readonly list: Entry[] = [];

  override [Symbol.iterator](): MapIterator<Entry> {
    return this.list.values();
  }
}

class Copier {
  /** The keys that lead to the node that is being copied. */
  readonly keys: string[] = [];
  /** Why the tree was refused, if it was. */
  problem: string | undefined;
  /** Aliases and shared references make a small input a huge tree. */
  #bytesLeft = MAX_BYTES;

  copy(node: unknown, depth: number): unknown {
    // No format writes a value in less than a character and a separator.
    this.#bytesLeft -= typeof node === "string" ? Math.max(node.length + 1, 2) : 2;
    if (this.#bytesLeft < 0) this.#refuse(TOO_LARGE);
    if (node === null || node === undefined) return null;
    if (typeof node === "string" || typeof node === "number" || typeof node === "boolean") return node;
    if (depth === MAX_DEPTH) this.#refuse(TOO_DEEP);
    return this.#copyObject(node, depth + 1);
  }

  #copyObject(node: object, depth: number): unknown {
    const kind = typeof node === "object" ? (node as Map<unknown, unknown>)[Symbol.toStringTag] : typeof node;
    if (kind === "Map") {
      const map = new Entries();
      for (const [key, value] of node as Map<unknown, unknown>)
        this.#addEntry(map, String(key), value, depth);
      return map;
    }
    if (Array.isArray(node)) {
      const list = [];
      for (let index = 0; index < node.length; index++) list.push(this.copy(node[index], depth));
      return list;
    }
    // A Set or a Promise has no keys, and would read as no settings at all.
    if (kind !== undefined && kind !== "Module") {
      const place = RIGHT_PLACES.get(this.keys[0]);
      this.#refuse(`got a ${kind}, but it must be plain data${place ? `; ${place}` : ""}`);
    }
    const map = new Entries();
    for (const key of Object.keys(node)) this.#addEntry(map, key, node[key as keyof object], depth);
    return map;
  }

  #addEntry(map: Entries, key: string, value: unknown, depth: number): void {
    this.copy(key, depth);
    this.keys.push(key);
    map.list.push([key, this.copy(value, depth)]);
    this.keys.pop();
  }

  #refuse(problem: string): never {
    this.problem = problem;
    throw problem;
  }
}

function describe(thrown: unknown): string {
  try {
    return String(thrown);
  } catch {
    return typeof thrown;
  }
}

/** Every tree that the engine is given goes through this. Call it inside `readingSettings`. */
export function copyTree(tree: unknown): unknown {
  const copier = new Copier();
  try {
    return copier.copy(tree, 0);
  } catch (thrown) {
    const problem = copier.problem ?? `reading it threw ${describe(thrown)}`;
    throw engine.settingsProblem(problem, copier.keys.join("."));
  }
}
