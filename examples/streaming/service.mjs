// The whole service: three upstream processes, and the gateway in front of them.

import { ServerProcess } from "./process.mjs";

const here = (file) => new URL(file, import.meta.url);

/** `data` is the folder of the SQLite files. */
export async function startService({ data, port, stdio, gatewayScript = here("gateway.mjs") }) {
  const upstream = (name) => new ServerProcess(here("upstream.mjs"), { args: [name], env: { DATA: data } });
  const upstreams = Object.fromEntries(
    ["users", "payments", "recommendations"].map((name) => [name, upstream(name)]),
  );
  const servers = Object.values(upstreams);
  await Promise.all(servers.map((server) => server.start()));

  const urls = Object.entries(upstreams).map(([name, { url }]) => [`${name.toUpperCase()}_URL`, url]);
  const env = { DATA: data, ...Object.fromEntries(urls) };
  const gateway = new ServerProcess(gatewayScript, { env, port, stdio });
  const stop = () => Promise.all([gateway, ...servers].map((server) => server.kill()));
  await gateway.start().catch(async (error) => {
    await stop();
    throw error;
  });
  return { gateway, upstreams, stop };
}
