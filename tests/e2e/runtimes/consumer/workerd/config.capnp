using Workerd = import "/workerd/workerd.capnp";

const config :Workerd.Config = (
  services = [
    (name = "worker", worker = (
      modules = [
        (name = "worker.js", esModule = embed "worker.js"),
        (name = "engine.wasm", wasm = embed "engine.wasm"),
      ],
      compatibilityDate = "DATE",
      globalOutbound = "upstream",
    )),
    (name = "upstream", external = (address = "UPSTREAM", http = ())),
  ],
  sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "worker")],
);
