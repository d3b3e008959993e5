//! An HTTP server on loopback that answers from a script, in the format of tests/data/parity.json.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde_json::Value as Json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

#[derive(Default)]
struct Script {
    replies: VecDeque<Json>,
    bodies: Vec<String>,
}

pub struct Upstream {
    pub url: String,
    script: Arc<Mutex<Script>>,
}

impl Upstream {
    pub async fn start(replies: Json) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let upstream =
            Self { url: format!("http://{}/", listener.local_addr().unwrap()), script: Arc::default() };
        upstream.expect(replies);
        let script = Arc::clone(&upstream.script);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(answer(BufReader::new(socket), Arc::clone(&script)));
            }
        });
        upstream
    }

    /// Starts a new script.
    pub fn expect(&self, replies: Json) {
        *self.script.lock().unwrap() =
            Script { replies: serde_json::from_value(replies).unwrap(), bodies: Vec::new() };
    }

    /// The bodies of the requests since the script began.
    pub fn bodies(&self) -> Vec<String> {
        self.script.lock().unwrap().bodies.clone()
    }
}

/// A URL that refuses connections for as long as the socket, which keeps its port, lives.
pub fn refusing() -> (String, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    (format!("http://{}/", socket.local_addr().unwrap()), socket)
}

async fn answer(mut socket: BufReader<TcpStream>, script: Arc<Mutex<Script>>) -> std::io::Result<()> {
    let (mut length, mut line) = (0, String::new());
    while socket.read_line(&mut line).await? > 2 {
        length = line.strip_prefix("content-length:").map_or(length, |value| value.trim().parse().unwrap());
        line.clear();
    }
    let mut body = String::new();
    (&mut socket).take(length).read_to_string(&mut body).await?;
    let reply = {
        let mut script = script.lock().unwrap();
        script.bodies.push(body);
        script.replies.pop_front().unwrap_or(599.into())
    };
    match reply.as_str() {
        Some("hang") => socket.read_to_end(&mut Vec::new()).await.map(drop),
        Some(_) => Ok(()),
        None => {
            let mut head = format!("HTTP/1.1 {} X\r\n", reply.get("status").unwrap_or(&reply));
            for (name, value) in reply["headers"].as_object().into_iter().flatten() {
                head += &format!("{name}: {}\r\n", value.as_str().unwrap());
            }
            socket.write_all((head + "connection: close\r\ncontent-length: 0\r\n\r\n").as_bytes()).await
        }
    }
}

/// Serves `app` on loopback, and gives its URL.
pub async fn serve(app: axum::Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}
