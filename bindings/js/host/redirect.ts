// Follows a request's first redirect as fetch would (Fetch, section 4.4).
//
// When a connection is refused, fetch does not say whether that was the first one or one after a redirect.
// Only the first case proves that nothing was sent, so the first hop is taken here.

const REDIRECTS = [301, 302, 303, 307, 308];
const BODY_HEADERS = [
  "content-encoding",
  "content-language",
  "content-length",
  "content-location",
  "content-type",
];
const ORIGIN_HEADERS = ["authorization", "cookie", "host", "proxy-authorization"];

export function isRedirect({
  status,
  headers,
}: Pick<Response, "status"> & { headers: Pick<Headers, "get"> }): boolean {
  return REDIRECTS.includes(status) && headers.get("location") !== null;
}

/** `request` is an unused copy of the one that was redirected, and `init` what it was sent with. */
export async function followRedirect(
  request: Request,
  init: RequestInit,
  redirect: Response,
): Promise<Response> {
  const { status } = redirect;
  // A header's value has a character for each byte, which `URL` would encode as UTF-8 a second time.
  const location = String(redirect.headers.get("location")).replace(/[\x80-\xff]/g, escape);
  const target = new URL(location, request.url);
  if (target.protocol !== "http:" && target.protocol !== "https:") {
    throw new TypeError("fetch failed", { cause: new Error(`redirected to a ${target.protocol} URL`) });
  }
  const becomesGet =
    status === 303 ? !["GET", "HEAD"].includes(request.method) : status < 303 && request.method === "POST";
  const headers = new Headers(request.headers);
  for (const name of becomesGet ? BODY_HEADERS : []) headers.delete(name);
  for (const name of target.origin === new URL(request.url).origin ? [] : ORIGIN_HEADERS)
    headers.delete(name);

  const body = becomesGet || request.body === null ? null : await request.blob();
  const method = becomesGet ? "GET" : request.method;
  const response = await fetch(target, { ...init, method, headers, body, redirect: "follow" });
  return Object.defineProperty(response, "redirected", { value: true });
}
