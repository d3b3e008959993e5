//! The `--route` argument, and the addresses in it.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use tripline::ValidSettings;
use tripline::proxy::router;

/// `PREFIX[=POLICY]@[grpc://]HOST:PORT`.
#[derive(Clone, Debug)]
pub struct WrittenRoute {
    pub prefix: String,
    pub policy: Option<String>,
    pub backend: Address,
    pub is_http2: bool,
}

/// A route with its policy looked up.
pub struct Route<'a> {
    pub written: &'a WrittenRoute,
    pub policy: Option<(&'a str, &'a ValidSettings)>,
    pub cluster: String,
}

impl Route<'_> {
    pub fn may_retry(&self) -> bool {
        self.policy.is_some_and(|(_, settings)| router::may_retry(settings))
    }
}

impl FromStr for WrittenRoute {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (front, backend) =
            text.rsplit_once('@').ok_or("it has no backend; write it as /flights=amadeus@127.0.0.1:9000")?;
        let (prefix, policy) =
            front.split_once('=').map_or((front, None), |(prefix, name)| (prefix, Some(name)));
        if !prefix.starts_with('/') {
            return Err(format!("the prefix {prefix:?} must begin with /"));
        }
        if policy == Some("") {
            return Err("the policy's name is missing after =".into());
        }
        let (is_http2, address) = match backend.split_once("://") {
            None => (false, backend),
            Some(("http", address)) => (false, address),
            Some(("grpc", address)) => (true, address),
            Some((scheme, _)) => {
                return Err(format!("the backend must be http:// or grpc://, without TLS, not {scheme}://"));
            }
        };
        let backend =
            address.trim_end_matches('/').parse().map_err(|problem| format!("the backend {problem}"))?;
        Ok(Self { prefix: prefix.into(), policy: policy.map(Into::into), backend, is_http2 })
    }
}

/// `HOST:PORT`.
#[derive(Clone, Debug)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn needs_dns(&self) -> bool {
        self.host.parse::<IpAddr>().is_err()
    }

    fn with_host_name(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        (is_name && !host.is_empty()).then_some(Self { host: host.to_owned(), port: port.parse().ok()? })
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = match text.parse::<SocketAddr>() {
            Ok(socket) => Some(Self { host: socket.ip().to_string(), port: socket.port() }),
            Err(_) => Self::with_host_name(text),
        };
        address
            .filter(|address| address.port != 0)
            .ok_or_else(|| format!("{text:?} must be HOST:PORT, with a port from 1 to 65535"))
    }
}
