// A small response that nobody wants is let end by itself. To abort it costs an HTTP/1 connection, and an
// HTTP/2 server that sees many streams reset closes the connection, with every request that is on it.

import type { Readable } from "node:stream";
import { SMALL_BODY_BYTES } from "./body.js";

export const DRAIN_MS = 50;

/** Whether the body may be a small one. A chunked one is a stream, and never HTTP/2's. */
export function isWorthDraining(headers: Pick<Headers, "get">): boolean {
  return !headers.get("transfer-encoding") && !(Number(headers.get("content-length")) > SMALL_BODY_BYTES);
}

/** Reads a body to its end, or cancels it once it proves long or slow. */
export async function drain(body: ReadableStream<Uint8Array>): Promise<void> {
  const reader = body.getReader();
  const cancel = (): unknown => reader.cancel().catch(() => {});
  const timer = setTimeout(cancel, DRAIN_MS);
  Object(timer).unref?.();
  try {
    for (let bytes = 0; bytes <= SMALL_BODY_BYTES; ) {
      const { done, value } = await reader.read();
      if (done) return;
      bytes += value.length;
    }
    cancel();
  } finally {
    clearTimeout(timer);
  }
}

/** The same for a Node stream, which is destroyed at once unless it may be small. */
export function drainReadable(body: Readable, mayBeSmall: boolean): Promise<void> | undefined {
  if (body.destroyed || body.readableEnded) return undefined;
  // An aborted body reports an error, which would end the process if nobody listened.
  body.on("error", () => {});
  if (!mayBeSmall) return void body.destroy();
  const timer = setTimeout(() => body.destroy(), DRAIN_MS);
  Object(timer).unref?.();
  return new Promise((resolve) => {
    body.resume().once("close", () => {
      clearTimeout(timer);
      resolve();
    });
  });
}
