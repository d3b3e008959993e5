/** A client with its library's default options, as a user would make it. */
export async function connect(library, kind, url) {
  const ignore = () => {};
  if (library === "ioredis") {
    const { Cluster, Redis } = await import("ioredis");
    return (kind === "cluster" ? new Cluster([url]) : new Redis(url)).on("error", ignore);
  }
  const { createClient, createCluster } = await import("redis");
  const client = kind === "cluster" ? createCluster({ rootNodes: [{ url }] }) : createClient({ url });
  await client.on("error", ignore).connect();
  return client;
}
