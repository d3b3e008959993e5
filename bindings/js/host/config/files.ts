// Reads a config file together with the files that Spring would read beside it.

import { stat } from "node:fs/promises";
import { basename, dirname, resolve } from "node:path";
import { internals, type RegistryOptions, SettingsError } from "tripline";
import { parse, readText } from "./syntax.js";

const ABSENT = new Set(["ENOENT", "ENOTDIR", "ENAMETOOLONG"]);

/** What changes when a file is written or replaced. Both fields are empty for a file that does not exist. */
export interface Version {
  identity: string;
  contents: string;
}

/** Polling `stat` follows renames and swapped symlinks, and works on mounts that send no events. */
export function versionOf(path: string): Promise<Version> {
  return stat(path, { bigint: true }).then(
    ({ dev, ino, size, mtimeNs, ctimeNs }) => ({
      identity: [dev, ino].join(),
      contents: [dev, ino, size, mtimeNs, ctimeNs].join(),
    }),
    () => ({ identity: "", contents: "" }),
  );
}

/** Each file that was looked for, by its path. */
export type Files = Map<string, { version: Version; text: string }>;

/** Gives the tree for a registry. `files` is filled even if it throws, so that a watcher knows what to poll. */
export async function readTree(path: string, options: RegistryOptions, files: Files): Promise<unknown> {
  const read = async (file: string): Promise<unknown[]> => {
    const entry = { version: await versionOf(file), text: "" };
    files.set(file, entry);
    entry.text = await readText(file);
    return parse(entry.text, file);
  };
  const documents = new Map<string, unknown>();
  const tree = { [internals.configRules.filesKey()]: documents };
  documents.set(basename(path), await read(path));
  for (;;) {
    const missing = internals.configRules.missingFiles(tree, options);
    if (missing.length === 0) return tree;
    for (const name of missing) {
      documents.set(name, await read(resolve(dirname(path), name)).catch(absentOrProblem));
    }
  }
}

function absentOrProblem(error: NodeJS.ErrnoException): string | null {
  return ABSENT.has(error.code ?? "") ? null : withoutSubject(error);
}

function withoutSubject({ message }: Error): string {
  return message.replace(/^settings: /, "");
}

/** The error with the file's name in it. */
export function inFile(path: string, error: unknown): Error {
  if (error instanceof SettingsError) {
    const inner = (text: string) =>
      text.replace(`${internals.configRules.filesKey()}.${basename(path)}.`, "");
    return new SettingsError(`${path}: ${inner(withoutSubject(error))}`, inner(error.path));
  }
  // An error in opening the file names it, and one in reading it, such as a folder's, does not.
  const failure = error as NodeJS.ErrnoException;
  if (failure.syscall === "read") failure.message += ` '${path}'`;
  return failure;
}
