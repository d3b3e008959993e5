// tripline/node: a registry that is read from a file, and follows it.

import { stat } from "node:fs/promises";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { inspect } from "node:util";
import { Registry, type RegistryOptions, SettingsError } from "tripline";
import { parse, readText } from "../config-file.js";

/** A file must look the same at two polls in a row, so that one that is being written is left alone. */
const POLL_MS = 200;

export interface LoadOptions extends RegistryOptions {
  /** Reloads the file when it changes. Watching does not keep the process alive. */
  watch?: boolean;
  /** Is told after a watched file was reloaded. */
  onReload?: (registry: FileRegistry) => void;
  /** Is told of a watched file that could not be reloaded, in place of the logger or the console. */
  onError?: (error: Error) => void;
}

export interface FileRegistry extends Registry {
  /** Stops watching. The policies go on working. */
  close(): void;
}

/** Reads a YAML, JSON or `.properties` file. `env` is `process.env` unless it is given. */
export async function loadRegistry(file: string | URL, options: LoadOptions = {}): Promise<FileRegistry> {
  if (!(file instanceof URL) && (typeof file !== "string" || file === "")) {
    throw new TypeError(`the config file must be a path or a URL, but got ${inspect(file)}`);
  }
  const path = file instanceof URL ? fileURLToPath(file) : resolve(file);
  const version = await versionOf(path);
  try {
    return new Loaded(path, version, await readText(path), options);
  } catch (error) {
    throw inFile(path, error);
  }
}

function inFile(path: string, error: unknown): Error {
  if (error instanceof SettingsError)
    return new SettingsError(`${path}: ${error.message.replace(/^settings: /, "")}`, error.path);
  // An error in opening the file names it, and one in reading it, such as a folder's, does not.
  const failure = error as NodeJS.ErrnoException;
  if (failure.syscall === "read") failure.message += ` '${path}'`;
  return failure;
}

/** Polling `stat` follows renames and swapped symlinks, and works on mounts that send no events. */
function versionOf(path: string): Promise<string> {
  return stat(path, { bigint: true }).then(
    ({ dev, ino, size, mtimeNs, ctimeNs }) => [dev, ino, size, mtimeNs, ctimeNs].join(),
    () => "missing",
  );
}

/** The start of a file can be a valid config, in which 50 has become 5. */
function isCutShort(text: string, whole: string): boolean {
  const isMidLine = /\S$/.test(text) && /^\S/.test(whole.slice(text.length));
  return isMidLine && whole.startsWith(text) && whole.includes("\n", text.length);
}

class Loaded extends Registry implements FileRegistry {
  readonly #path: string;
  readonly #options: LoadOptions;
  #text: string;
  /** What was last reported, until the file is good again. */
  #trouble: string | undefined;
  #readVersion: string;
  #seenVersion: string;
  #isWatching: boolean;

  constructor(path: string, version: string, text: string, options: LoadOptions) {
    super(parse(text, path), { ...options, env: options.env ?? process.env });
    this.#path = path;
    this.#options = options;
    this.#text = text;
    this.#readVersion = this.#seenVersion = version;
    this.#isWatching = Boolean(options.watch);
    this.#pollLater();
  }

  close(): void {
    this.#isWatching = false;
  }

  override dispose(): void {
    this.close();
    super.dispose();
  }

  #pollLater(): void {
    if (!this.#isWatching) return;
    const poll = () =>
      this.#poll()
        .catch((error) => this.#report(inFile(this.#path, error)))
        // There is nowhere left to report a broken reporter, and watching must go on.
        .catch(() => {})
        .finally(() => this.#pollLater());
    setTimeout(poll, POLL_MS).unref();
  }

  async #poll(): Promise<void> {
    const version = await versionOf(this.#path);
    const hasSettled = version === this.#seenVersion;
    this.#seenVersion = version;
    if (!this.#isWatching || !hasSettled || version === this.#readVersion) return;

    this.#readVersion = version;
    const text = await readText(this.#path).catch((error) => {
      // A lack of file descriptors or a mount's hiccup passes without the file changing.
      if (!(error instanceof SettingsError)) this.#readVersion = "";
      throw error;
    });
    if ((await versionOf(this.#path)) !== version || !this.#isWatching) return;
    if (text === this.#text && this.#trouble === undefined) return;
    if (isCutShort(text, this.#text)) {
      throw new SettingsError(
        "the file stops in the middle of a line; if it is whole, end it with a line break",
        "",
      );
    }
    this.reload(parse(text, this.#path));
    this.#text = text;
    this.#trouble = undefined;
    this.#options.logger?.info(`reloaded ${this.#path}`);
    try {
      await this.#options.onReload?.(this);
    } catch (error) {
      (this.#options.logger ?? console).error(`onReload threw ${JSON.stringify(String(error))}`);
    }
  }

  #report(error: Error): unknown {
    const trouble = `${this.#seenVersion} ${error.message}`;
    if (trouble === this.#trouble) return;
    this.#trouble = trouble;
    const { onError, logger = console } = this.#options;
    return onError ? onError(error) : logger.error(`the config was not reloaded: ${error.message}`);
  }
}
