// From a file to the plain tree that the engine reads.

import { createReadStream } from "node:fs";
import { extname } from "node:path";
import { buffer } from "node:stream/consumers";
import { CORE_SCHEMA, loadAll, Type, YAMLException } from "js-yaml";
import { Properties } from "properties-file/parser";
import { SettingsError } from "tripline";
import { MAX_BYTES, MAX_DEPTH } from "./limits.js";

export async function readText(path: string): Promise<string> {
  const bytes = await buffer(createReadStream(path, { end: MAX_BYTES }));
  if (bytes.length > MAX_BYTES) throw new SettingsError("the file is past the limit of 4 MiB", "");
  if (bytes.includes(0))
    throw new SettingsError("the file has NUL bytes, as UTF-16 does; save it as UTF-8", "");
  return new TextDecoder().decode(bytes);
}

/** The file's documents. JSON is read as the YAML that it also is. */
export function parse(text: string, path: string): unknown[] {
  return extname(path).toLowerCase() === ".properties" ? properties(text) : yaml(text);
}

/** js-yaml is held at version 4, because 5 refuses a closing bracket in line with its key, which Spring allows. */
function yaml(text: string): unknown[] {
  const merge = new Type("tag:yaml.org,2002:merge", { kind: "scalar", resolve: (key) => key === "<<" });
  const schema = CORE_SCHEMA.extend({ implicit: [merge] });
  try {
    // The engine holds the tree to the limits. These only stop the parser early, where it counts the same things.
    const options = { schema, maxDepth: 2 * MAX_DEPTH, maxTotalMergeKeys: MAX_BYTES / 8 };
    return loadAll(text, null, options);
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    const { reason, mark } = error;
    const problem = reason.includes("maxDepth")
      ? `the config's nesting is past the limit of ${MAX_DEPTH} levels`
      : reason.includes("maxTotalMergeKeys")
        ? "the config expands past the limit of 4 MiB"
        : reason;
    throw new SettingsError(
      mark ? `${problem} at line ${mark.line + 1}, column ${mark.column + 1}` : problem,
      "",
    );
  }
}

/** A document is a list of maps, so that the engine sees a repeated key. */
function properties(text: string): unknown[] {
  let map = new Map<string, string>();
  const documents = [[map]];
  for (const node of new Properties(text).nodes) {
    if (node.type === "property") {
      if (map.has(node.key)) {
        map = new Map();
        documents.at(-1)?.push(map);
      }
      map.set(node.key, node.value);
    } else if (node.type === "comment" && /^[#!]---\s*$/.test(node.rawLine)) {
      map = new Map();
      documents.push([map]);
    }
  }
  return documents;
}
