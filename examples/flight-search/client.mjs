// A flight-search client that fails fast. Made-up flights or fares would be worse than none.

import { fileURLToPath } from "node:url";
import { errorCode } from "tripline";
import { coalesce } from "tripline/cache";
import { loadRegistry } from "tripline/node";

/** `code` is TIMEOUT, CIRCUIT_BREAKER_OPEN, SERVICE_UNAVAILABLE or UNKNOWN. */
export class FlightSearchError extends Error {
  constructor(cause) {
    super("flight search is unavailable", { cause });
    this.code = errorCode(cause);
    this.retryAfterMs = cause.retryAfterMs;
  }
}

function readJson(response) {
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

export async function createFlightClient(baseUrl, { logger = console, ...options } = {}) {
  const config = fileURLToPath(new URL("application.yml", import.meta.url));
  const registry = await loadRegistry(config, { logger, ...options });
  // Travellers who ask the same at the same moment share one request.
  const amadeus = coalesce(registry.get("amadeus"));

  function get(path, query) {
    const url = `${baseUrl}${path}?${new URLSearchParams(query)}`;
    const key = url; // The answer depends on nothing else.
    return amadeus.fetch(key, url, {
      read: readJson,
      fallback(error) {
        logger.error(`${path} failed: ${errorCode(error)}`);
        throw new FlightSearchError(error);
      },
    });
  }

  return {
    registry,
    searchFlights: (from, to) => get("/flights", { from, to }),
    fareRules: (fare) => get("/fare-rules", { fare }),
  };
}
