/** For a whole, a broken and a stalled upload: what arrived or the error's code, and the calls in the breaker's window. */
export async function runUploads({ Policy, errorCode }, upstream) {
  async function upload(timeoutDuration, goOn) {
    const policy = new Policy("upload", { circuitBreaker: {}, timeLimiter: { timeoutDuration } });
    const body = new ReadableStream({ start: (source) => source.enqueue(Uint8Array.of(97)), pull: goOn });
    const init = { method: "PUT", body, duplex: "half", read: (response) => response.json() };
    const ending = await policy.fetch(`${upstream}/echo`, init).then(({ body }) => body, errorCode);
    return [ending, policy.snapshot().bufferedCalls];
  }

  return {
    whole: await upload("1m", (source) => source.close()),
    broken: await upload("1m", (source) => source.error(new Error("the client left"))),
    stalled: await upload("2s", () => new Promise(() => {})),
  };
}
