// Writes the TypeScript that mirrors the core: its constants, which the engine lists, and the types of
// the settings, which come from the JSON Schema of the core's tables.

import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const GENERATED = "bindings/js/generated";
const HEADER = "// Written by xtask/npm/generate.mjs.\n";

async function constants() {
  const engine = await import(pathToFileURL(resolve(GENERATED, "engine.js")));
  engine.initSync({ module: readFileSync(`${GENERATED}/engine_bg.wasm`) });
  return Object.entries(engine.constants()).map(
    ([name, value]) => `export const ${name} = ${JSON.stringify(value)} as const;`,
  );
}

function hoverText({ description, default: value }) {
  const isShown = value !== undefined && String(value) !== "" && String(value) !== "[object Object]";
  const text = `${description ?? ""}${isShown ? ` @default ${JSON.stringify(value)}` : ""}`;
  return `/** ${text.replaceAll("*/", "*\\/")} */`;
}

/** A key's own schema, without the placeholder and the `null` that every key allows. */
const ownSchema = (key) => key.anyOf?.[0] ?? key;

const SCALARS = { integer: "number", number: "number", string: "string", boolean: "boolean" };

/** The type of a key that is no part. `duration` is the type of a duration. */
function valueType(schema, duration) {
  const types = [schema.type].flat();
  if (schema.enum) return schema.enum.map((word) => JSON.stringify(word)).join(" | ");
  if (types.includes("array")) return `readonly (${valueType(schema.items, duration)})[]`;
  if (types.includes("object")) return "Record<string, string>";
  if (types.includes("number") && schema.pattern) return duration;
  if (types.some((type) => !SCALARS[type])) throw new Error(`no type for ${JSON.stringify(schema)}`);
  return types.map((type) => SCALARS[type]).join(" | ");
}

/** Adds to `interfaces` the two of a part: as it is written, and as it is in force. */
function declarePart(name, about, properties, interfaces) {
  const written = [];
  const effective = [];
  for (const [key, property] of Object.entries(properties)) {
    const schema = ownSchema(property);
    const part = schema.properties && `${key[0].toUpperCase()}${key.slice(1)}Settings`;
    if (part) declarePart(part, property, schema.properties, interfaces);
    const field = `  ${hoverText(property)}\n  ${key}?:`;
    written.push(`${field} ${part ? `${part} | boolean` : valueType(schema, "Duration")} | null;`);
    effective.push(`${field} ${part ? `Effective${part}` : valueType(schema, "number")};`);
  }
  const declaration = (prefix, fields) =>
    `${hoverText(about)}\nexport interface ${prefix}${name} {\n${fields.join("\n")}\n}`;
  interfaces.set(name, `${declaration("", written)}\n${declaration("Effective", effective)}`);
}

function settingsTypes(schemaFile) {
  const { properties } = JSON.parse(readFileSync(schemaFile, "utf8")).definitions.policy;
  // Only a policy in a config can extend another.
  const { extends: _, ...ownKeys } = properties;
  const description =
    "A policy's settings. A part that is absent is off; `true` gives its defaults, and `false` drops a preset's.";
  const interfaces = new Map();
  declarePart("Settings", { description }, ownKeys, interfaces);
  return [
    '/** Milliseconds, or text such as `"500ms"`, `"1.5s"`, `"1m30s"` or `"PT10S"`. */',
    "export type Duration = number | string;",
    ...interfaces.values(),
  ];
}

writeFileSync(`${GENERATED}/constants.ts`, `${HEADER}${(await constants()).join("\n")}\n`);
writeFileSync(
  `${GENERATED}/settings.ts`,
  `${HEADER}${settingsTypes("pkg-templates/tripline.schema.json").join("\n")}\n`,
);
