// tripline/node: a registry that is read from a file, and follows it.

import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { inspect } from "node:util";
import { type Config, internals, Registry, type RegistryOptions, SettingsError } from "tripline";
import { type Files, inFile, readTree, versionOf } from "../config/files.js";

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

/**
 * Reads a YAML, JSON or `.properties` file. As in Spring, its imports, the active profiles' files beside it and
 * the environment are applied over it. `env` is `process.env` unless it is given.
 */
export async function loadRegistry(file: string | URL, options: LoadOptions = {}): Promise<FileRegistry> {
  if (!(file instanceof URL) && (typeof file !== "string" || file === "")) {
    throw new TypeError(`the config file must be a path or a URL, but got ${inspect(file)}`);
  }
  const path = file instanceof URL ? fileURLToPath(file) : resolve(file);
  const withEnv = { ...options, env: options.env ?? process.env };
  try {
    const files: Files = new Map();
    return new Loaded(path, await readTree(path, withEnv, files), files, withEnv);
  } catch (error) {
    throw inFile(path, error);
  }
}

function haveSameTexts(files: Files, others: Files): boolean {
  return (
    files.size === others.size && [...files].every(([path, { text }]) => others.get(path)?.text === text)
  );
}

class Loaded extends Registry implements FileRegistry {
  readonly #path: string;
  readonly #options: LoadOptions;
  /** The files of the config that is in force. */
  #loaded: Files;
  /** The version of each file at the last poll. */
  readonly #seen = new Map<string, string>();
  #unchangedMs = 0;
  /** How long the files must stay unchanged before they are read; infinite if they have been read. */
  #wantedQuietMs = Infinity;
  /** The error that was last reported, until the files change. */
  #reported: string | undefined;
  #hasFailed = false;
  #isWatching: boolean;

  constructor(path: string, tree: unknown, files: Files, options: LoadOptions) {
    super(tree as Config, options);
    this.#path = path;
    this.#options = options;
    this.#loaded = files;
    this.#startToWatch(files);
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

  #startToWatch(files: Files): void {
    for (const [path, { version }] of files) {
      if (!this.#seen.has(path)) this.#seen.set(path, version.contents);
    }
  }

  /** Compares each file with the last poll, and starts the wait again if one has changed. */
  async #hasChanged(): Promise<boolean> {
    let hasChanged = false;
    for (const [path, seen] of this.#seen) {
      const { contents } = await versionOf(path);
      hasChanged ||= contents !== seen;
      this.#seen.set(path, contents);
    }
    if (hasChanged) {
      this.#unchangedMs = 0;
      this.#wantedQuietMs = POLL_MS;
      this.#reported = undefined;
    }
    return hasChanged;
  }

  #quietTimeFor(files: Files): number {
    let longest = 0;
    for (const [path, { version, text }] of files) {
      const old = this.#loaded.get(path);
      if (old === undefined) continue;
      const wasReplaced = version.identity !== "" && version.identity !== old.version.identity;
      longest = Math.max(longest, internals.configRules.quietTime(old.text, text, wasReplaced));
    }
    return longest;
  }

  async #poll(): Promise<void> {
    if ((await this.#hasChanged()) || !this.#isWatching) return;
    this.#unchangedMs += POLL_MS;
    if (this.#unchangedMs < this.#wantedQuietMs) return;

    this.#wantedQuietMs = Infinity;
    const files: Files = new Map();
    const [read] = await Promise.allSettled([readTree(this.#path, this.#options, files)]);
    this.#startToWatch(files);
    if ((await this.#hasChanged()) || !this.#isWatching) return;
    if (read.status === "rejected" && !(read.reason instanceof SettingsError)) {
      // A lack of file descriptors can pass without the file changing, so a failed read is tried again.
      this.#wantedQuietMs = 0;
      throw read.reason;
    }
    const quietMs = this.#quietTimeFor(files);
    if (read.status === "rejected") throw read.reason;
    if (quietMs > this.#unchangedMs) {
      // An invalid config is reported at once. Only one that would be put in force has to wait.
      new Registry(read.value as Config, {
        env: this.#options.env,
        profiles: this.#options.profiles,
      }).dispose();
      this.#wantedQuietMs = quietMs;
      return;
    }

    const isNews = this.#hasFailed || !haveSameTexts(files, this.#loaded);
    if (isNews) this.reload(read.value as Config);
    this.#loaded = files;
    this.#hasFailed = false;
    if (!isNews) return;
    this.#options.logger?.info(`reloaded ${this.#path}`);
    try {
      await this.#options.onReload?.(this);
    } catch (error) {
      (this.#options.logger ?? console).error(`onReload threw ${JSON.stringify(String(error))}`);
    }
  }

  #report(error: Error): unknown {
    this.#hasFailed = true;
    if (error.message === this.#reported) return;
    this.#reported = error.message;
    const { onError, logger = console } = this.#options;
    return onError ? onError(error) : logger.error(`the config was not reloaded: ${error.message}`);
  }
}
