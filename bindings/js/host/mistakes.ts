// undici, which is also Node's fetch, reports some of its caller's mistakes as it does a network error.

const CODES =
  /^(UND_ERR_(INVALID_ARG|NOT_SUPPORTED|REQ_CONTENT_LENGTH_MISMATCH|CLOSED|DESTROYED)|ERR_INVALID_(URL|ARG_TYPE))$/;
/** These have no code: a port that fetch blocks, and a redirect under `redirect: "error"`. */
const MESSAGES = /^(bad port|unexpected redirect)$/;
/** fetch would have to send a streamed body again, for a redirect or for a 401. */
const STREAM_MESSAGES = /^(|expected non-null body source)$/;

/** Whether the error says nothing of the upstream's health, and would only come again. */
export function isCallersMistake(error: unknown, fetchedStream = false): boolean {
  const { code, message } = Object(error);
  return code ? CODES.test(code) : MESSAGES.test(message) || (fetchedStream && STREAM_MESSAGES.test(message));
}
