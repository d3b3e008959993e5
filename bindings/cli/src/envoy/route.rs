//! The `--route` argument.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use tripline::ValidSettings;
use tripline::proxy::hop;

/// `PREFIX[=POLICY]@[grpc://]HOST:PORT`.
#[derive(Clone, Debug)]
pub struct WrittenRoute {
    pub prefix: String,
    pub policy: Option<String>,
    pub host: String,
    pub port: u16,
    pub is_http2: bool,
}

/// A route with its policy looked up.
pub struct Route<'a> {
    pub written: &'a WrittenRoute,
    pub policy: Option<(&'a str, &'a ValidSettings)>,
    pub cluster: String,
}

impl Route<'_> {
    pub fn needs_hop(&self) -> bool {
        self.policy.is_some_and(|(_, settings)| hop::is_needed(settings))
    }
}

impl WrittenRoute {
    pub fn needs_dns(&self) -> bool {
        self.host.parse::<IpAddr>().is_err()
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
        let (host, port) = host_and_port(address.trim_end_matches('/')).ok_or_else(|| {
            format!("the backend {address:?} must be HOST:PORT, with a port from 1 to 65535")
        })?;
        Ok(Self { prefix: prefix.into(), policy: policy.map(Into::into), host, port, is_http2 })
    }
}

fn host_and_port(address: &str) -> Option<(String, u16)> {
    let is_name = |host: &str| {
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    };
    let (host, port) = match address.parse::<SocketAddr>() {
        Ok(socket) => (socket.ip().to_string(), socket.port()),
        Err(_) => {
            let (host, port) = address.rsplit_once(':').filter(|(host, _)| is_name(host))?;
            (host.to_owned(), port.parse().ok()?)
        }
    };
    (port != 0).then_some((host, port))
}
