// Both ends of running a server as a process of its own.

import { fork } from "node:child_process";
import { once } from "node:events";

/** In the child: listens on loopback, tells the parent where, and ends when the parent does. */
export async function serve(app) {
  await app.listen({ host: "127.0.0.1", port: Number(process.env.PORT ?? 0) });
  process.send?.(app.server.address().port);
  process.on("disconnect", () => process.exit());
}

/** In the parent: a server that can be killed, and started again on the same port. */
export class ServerProcess {
  #fork;
  #exited;

  constructor(script, { args = [], env, port = 0, stdio }) {
    this.port = port;
    this.#fork = () =>
      fork(script, args, { env: { ...process.env, ...env, PORT: this.port }, execArgv: [], stdio });
  }

  get url() {
    return `http://127.0.0.1:${this.port}`;
  }

  async start() {
    this.child = this.#fork();
    this.#exited = once(this.child, "exit");
    const failed = this.#exited.then(([code]) => {
      throw new Error(`${this.child.spawnargs.join(" ")} ended with code ${code} before it listened`);
    });
    [this.port] = await Promise.race([once(this.child, "message"), failed]);
  }

  async kill() {
    this.child?.kill("SIGKILL");
    await this.#exited;
  }
}
