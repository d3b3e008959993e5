// Lays a tree of plain data out flat, so that it crosses into the engine at once. src/tree.rs builds it up again.

import { MAX_BYTES, MAX_DEPTH, TOO_DEEP, TOO_LARGE } from "./limits.js";

// The kinds of node, as src/tree.rs reads them.
const NULL = 0;
const FLAG = 1;
const NUMBER = 2;
const TEXT = 3;
const LIST = 4;
const MAP = 5;
const KINDS = 8;

class Flat {
  /** For each node in order, its kind and its size in one entry. A number follows in the next. */
  readonly tape: number[] = [];
  /** The keys that lead to the node at hand. */
  readonly #keys: string[] = [];
  readonly #texts: string[] = [];
  /** Aliases and shared references make a small input a huge tree. */
  #bytesLeft = MAX_BYTES;
  /** Why the tree cannot be read, if it cannot. */
  problem: string | undefined;

  constructor(tree: unknown) {
    try {
      this.#add(tree, 0);
    } catch (thrown) {
      this.problem ??= `reading it threw ${describe(thrown)}`;
    }
  }

  /** Every key and string, with a space between them that keeps halves of surrogate pairs apart. */
  get text(): string {
    return this.#texts.join(" ");
  }

  /** Where the problem is. */
  get path(): string {
    return this.#keys.join(".");
  }

  #add(node: unknown, depth: number): void {
    if (typeof node === "string") this.#addText(node);
    else if (typeof node === "number") this.#addNumber(node);
    else if (typeof node === "boolean") this.#note(FLAG, Number(node));
    else if (node === null || node === undefined) this.#note(NULL, 0);
    else if (depth === MAX_DEPTH) this.#refuse(TOO_DEEP);
    else this.#addObject(node, depth + 1);
  }

  #addObject(node: object, depth: number): void {
    const kind = typeof node === "object" ? (node as Map<unknown, unknown>)[Symbol.toStringTag] : typeof node;
    if (kind === "Map") {
      const entries = [...(node as Map<unknown, unknown>)];
      this.#note(MAP, entries.length);
      for (const [key, value] of entries) this.#addEntry(String(key), value, depth);
    } else if (Array.isArray(node)) {
      const count = node.length;
      this.#note(LIST, count);
      for (let at = 0; at < count; at++) this.#add(node[at], depth);
    } else if (kind === undefined || kind === "Module") {
      const keys = Object.keys(node);
      this.#note(MAP, keys.length);
      for (const key of keys) this.#addEntry(key, node[key as keyof object], depth);
    } else {
      // A Set or a Promise has no keys, and would read as no settings at all.
      this.#refuse(`got a ${kind}, but it must be plain data`);
    }
  }

  #addEntry(key: string, value: unknown, depth: number): void {
    this.#addText(key);
    this.#keys.push(key);
    this.#add(value, depth);
    this.#keys.pop();
  }

  #addNumber(number: number): void {
    this.#note(NUMBER, 0);
    this.tape.push(number);
  }

  #addText(text: string): void {
    this.#bytesLeft -= Math.max(text.length - 1, 0);
    this.#note(TEXT, text.length);
    this.#texts.push(text);
  }

  #note(kind: number, size: number): void {
    // No format writes a value in less than a character and a separator.
    this.#bytesLeft -= 2;
    if (this.#bytesLeft < 0) this.#refuse(TOO_LARGE);
    this.tape.push(size * KINDS + kind);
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

/** The engine calls this. It never throws, since an exception would unwind through wasm and leak its stack. */
export function flatten(tree: unknown): object {
  return new Flat(tree);
}
