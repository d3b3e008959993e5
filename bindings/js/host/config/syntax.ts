// From a file to the plain tree that the engine reads.

import { createReadStream } from "node:fs";
import { extname } from "node:path";
import { buffer } from "node:stream/consumers";
import { FAILSAFE_SCHEMA, loadAll, Type, type YAMLException } from "js-yaml";
import { Properties } from "properties-file/parser";
import { internals, SettingsError } from "tripline";
import { MAX_BYTES, MAX_DEPTH, TOO_DEEP, TOO_LARGE } from "./limits.js";

const NEEDS_QUOTES = "a value that starts with @, such as Maven's @token@, needs quotes";

function standardType(
  name: string,
  resolve: (text: string) => boolean,
  construct: (text: string) => unknown,
): Type {
  return new Type(`tag:yaml.org,2002:${name}`, { kind: "scalar", resolve, construct });
}

/**
 * A scalar gets a type only if that keeps its spelling, since it may be a name such as `007` or `1.10`.
 * The engine reads the other numbers from their text.
 */
const SCHEMA = FAILSAFE_SCHEMA.extend({
  implicit: [
    standardType("int", (text) => /^-?\d/.test(text) && String(Number(text)) === text, Number),
    standardType(
      "bool",
      (text) => /^(true|false)$/.test(text),
      (text) => text === "true",
    ),
    standardType(
      "null",
      (text) => /^(~|null|Null|NULL)$/.test(text),
      () => null,
    ),
    standardType("merge", (text) => text === "<<", String),
  ],
  explicit: [standardType("float", Boolean, String)],
});

export async function readText(path: string): Promise<string> {
  const bytes = await buffer(createReadStream(path, { end: MAX_BYTES }));
  if (bytes.length > MAX_BYTES) throw new SettingsError("the file is past the limit of 4 MiB", "");
  return new TextDecoder().decode(bytes);
}

/** The file's documents. JSON is read as the YAML that it also is. */
export function parse(text: string, path: string): unknown[] {
  try {
    return extname(path).toLowerCase() === ".properties" ? properties(text) : yaml(text);
  } catch (error) {
    const { message, reason = message, mark } = error as YAMLException;
    const place = mark ? ` at line ${mark.line + 1}, column ${mark.column + 1}` : "";
    const help = mark?.buffer[mark.position] === "@" ? `; ${NEEDS_QUOTES}` : "";
    const hint = mark ? (internals.configRules.syntaxHint(text) ?? "") : "";
    throw new SettingsError(reworded(reason) + place + help + hint, "");
  }
}

function reworded(reason: string): string {
  if (reason.includes("maxDepth")) return TOO_DEEP;
  if (reason.includes("maxTotalMergeKeys")) return TOO_LARGE;
  if (reason.startsWith("null byte")) return "the file is not UTF-8 text; save it as UTF-8";
  if (reason.startsWith("unknown tag")) return "unknown tag; a value that starts with ! needs quotes";
  // The libraries quote the file, which must not reach a log or a terminal as control characters.
  return reason.slice(0, 200).replaceAll(/\p{Cc}/gu, encodeURIComponent);
}

/** js-yaml is held at version 4, because 5 refuses a closing bracket in line with its key, which Spring allows. */
function yaml(text: string): unknown[] {
  // The engine holds the tree to the limits. These only stop the parser early, where it counts the same things.
  const options = { schema: SCHEMA, maxDepth: 2 * MAX_DEPTH, maxTotalMergeKeys: MAX_BYTES / 8 };
  try {
    return loadAll(text, null, options);
  } catch (error) {
    const quoted = internals.configRules.quoteMavenTokens(text);
    if (quoted === undefined) throw error;
    return loadAll(quoted, null, options);
  }
}

/** Passes for a `Map`, but a key may repeat, so that the engine sees it. */
class Entries extends Array<[key: string, value: string]> {
  readonly [Symbol.toStringTag] = "Map";
}

function properties(text: string): unknown[] {
  const documents = [new Entries()];
  for (const node of new Properties(text).nodes) {
    if (node.type === "property") documents.at(-1)?.push([node.key, node.value]);
    else if (node.type === "comment" && /^[#!]---\s*$/.test(node.rawLine)) documents.push(new Entries());
  }
  return documents;
}
