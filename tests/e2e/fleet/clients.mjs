/** A client as a user would make it: with its library's defaults, but for `options`. */
export async function connect(library, kind, url, options = {}) {
  const ignore = () => {};
  const sentinels = [{ host: "127.0.0.1", port: Number(new URL(url).port) }];
  if (library === "ioredis") {
    const { Cluster, Redis } = await import("ioredis");
    return {
      single: () => new Redis(url, options),
      cluster: () => new Cluster([url], options),
      sentinel: () => new Redis({ sentinels, name: "primary", ...options }),
    }
      [kind]()
      .on("error", ignore);
  }
  const { createClient, createClientPool, createCluster, createSentinel } = await import("redis");
  const client = {
    single: () => createClient({ url, ...options }),
    pool: () => createClientPool({ url, ...options }),
    cluster: () => createCluster({ rootNodes: [{ url }], ...options }),
    sentinel: () => createSentinel({ name: "primary", sentinelRootNodes: sentinels, ...options }),
  }[kind]();
  await client.on("error", ignore).connect();
  return client;
}
