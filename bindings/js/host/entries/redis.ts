// `tripline/redis`: one breaker and one rate limit across a fleet, through the user's own Redis or Valkey client.

import { Registry } from "tripline";
import type { Fleet, FleetOptions, FleetStatus, Send } from "../fleet.js";

export type { Fleet, FleetOptions, FleetStatus };

/** A client, cluster or sentinel of node-redis or ioredis. */
export interface RedisClient {
  sendCommand(...args: never[]): unknown;
}

type Method = (...args: unknown[]) => Promise<unknown>;

function sender(client: RedisClient): Send {
  if (typeof client?.sendCommand !== "function") {
    throw new TypeError("shareState needs a node-redis or ioredis client");
  }
  const redis = client as unknown as Record<"call" | "sendCommand", Method>;
  // ioredis's own `sendCommand` takes an object of its own class.
  if (typeof redis.call === "function") return async (command) => redis.call(command[0], command.slice(1));
  // node-redis is told where to route: always to the primary, since a replica may lag.
  if ("masters" in client) return async (command) => redis.sendCommand(command[1], false, command);
  if ("getMasterNode" in client) return async (command) => redis.sendCommand(false, command);
  return async (command) => redis.sendCommand(command);
}

/**
 * Makes the registry one instance of a fleet, until `stop()`. No call ever waits for the store.
 * Await `ready` before serving, so that an instance that starts during an outage starts open.
 */
export function shareState(registry: Registry, client: RedisClient, options: FleetOptions = {}): Fleet {
  if (!(registry instanceof Registry)) throw new TypeError("shareState needs a Registry");
  return new Registry.Fleet(registry, sender(client), options);
}
