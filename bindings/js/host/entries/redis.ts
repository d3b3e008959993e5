// `tripline/redis`: one breaker and one rate limit across a fleet, through the user's own Redis or Valkey client.

import { internals, Registry } from "tripline";
import type { Fleet, FleetOptions, FleetStatus } from "../fleet.js";
import { Rounds, type Send } from "../fleet-rounds.js";

export type { Fleet, FleetOptions, FleetStatus };

/** A client, pool, cluster or sentinel of node-redis or ioredis. */
export interface RedisClient {
  sendCommand(...args: never[]): unknown;
}

type Method = (...args: unknown[]) => Promise<unknown>;
type Client = Record<"call" | "sendCommand", Method> & { _keyPrefix?: string | Uint8Array };

function sendOne(client: Client, [name, ...words]: string[]): Promise<unknown> {
  // ioredis's own `sendCommand` takes an object of its own class. Version 5 finds the keys, to prefix them and
  // to route by them, only under a name in lower case.
  if (typeof client.call === "function") return client.call(name.toLowerCase(), words);

  // node-redis leaves the keys of a raw command without its `keyPrefix`.
  const keys = name === "MGET" ? words.length : 1;
  const command = [
    name,
    ...words.map((word, at) => (at < keys ? `${client._keyPrefix ?? ""}${word}` : word)),
  ];
  // It is told where to route: always to the primary, since a replica may lag.
  if ("masters" in client) return client.sendCommand(command[1], false, command);
  if ("getMasterNode" in client) return client.sendCommand(false, command);
  return client.sendCommand(command);
}

function sender(client: RedisClient): Send {
  if (typeof client?.sendCommand !== "function") {
    throw new TypeError("shareState needs a node-redis or ioredis client");
  }
  return async (commands) => {
    const replies = await Promise.all(commands.map(async (command) => sendOne(client as Client, command)));
    // A client's type mapping can turn lists into sets, and texts into buffers.
    return replies
      .flatMap((reply) => (reply instanceof Set ? [...reply] : reply))
      .map((reply) => String(reply ?? ""));
  };
}

/**
 * Makes the registry one instance of a fleet, until `stop()`. No call ever waits for the store.
 * Await `ready` before serving, so that an instance that starts during an outage starts open.
 */
export function shareState(registry: Registry, client: RedisClient, options: FleetOptions = {}): Fleet {
  if (!(registry instanceof Registry)) throw new TypeError("shareState needs a Registry");
  return new internals.Fleet(registry, new Rounds(sender(client)), options);
}
