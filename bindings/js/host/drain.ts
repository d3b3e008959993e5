// A small response that nobody wants is let end by itself. To abort it costs an HTTP/1 connection, and an
// HTTP/2 server that sees many streams reset closes the connection, with every request that is on it.

export const DRAIN_MS = 50;
export const MAX_DRAINED_BYTES = 64 * 1024;

/** Whether the body may be a small one. A chunked one is a stream, and never HTTP/2's. */
export function isWorthDraining(headers: Pick<Headers, "get">): boolean {
  return !headers.get("transfer-encoding") && !(Number(headers.get("content-length")) > MAX_DRAINED_BYTES);
}

/** Reads a body to its end, or cancels it once it proves long or slow. */
export async function drain(body: ReadableStream<Uint8Array>): Promise<void> {
  const reader = body.getReader();
  const cancel = (): unknown => reader.cancel().catch(() => {});
  const timer = setTimeout(cancel, DRAIN_MS);
  Object(timer).unref?.();
  try {
    for (let bytes = 0; bytes <= MAX_DRAINED_BYTES; ) {
      const { done, value } = await reader.read();
      if (done) return;
      bytes += value.length;
    }
    cancel();
  } finally {
    clearTimeout(timer);
  }
}
