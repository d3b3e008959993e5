/** A client with its library's default options, as a user would make it. */
export async function connect(library, kind, url) {
  const ignore = () => {};
  const sentinels = [{ host: "127.0.0.1", port: Number(new URL(url).port) }];
  if (library === "ioredis") {
    const { Cluster, Redis } = await import("ioredis");
    if (kind === "sentinel") return new Redis({ sentinels, name: "primary" }).on("error", ignore);
    return (kind === "cluster" ? new Cluster([url]) : new Redis(url)).on("error", ignore);
  }
  const { createClient, createCluster, createSentinel } = await import("redis");
  const client = {
    single: () => createClient({ url }),
    cluster: () => createCluster({ rootNodes: [{ url }] }),
    sentinel: () => createSentinel({ name: "primary", sentinelRootNodes: sentinels }),
  }[kind]();
  await client.on("error", ignore).connect();
  return client;
}
