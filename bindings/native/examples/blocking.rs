//! Threads with no runtime: four workers share one policy in front of a flaky TCP service.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use tripline_native::settings::{Bulkhead, Retry, TimeLimiter};
use tripline_native::{Attempt, Counter, Policy, Settings};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let settings = Settings::new()
        .retry(Retry::new().wait_duration(Duration::from_millis(20)))
        .time_limiter(TimeLimiter::new().timeout_duration(Duration::from_secs(10)))
        .bulkhead(Bulkhead::new().max_concurrent_calls(2).queue_capacity(10));
    let policy = Policy::new("quotes", settings)?;
    let address = start_upstream()?;

    let ask = || policy.execute_blocking(|attempt| read_quote(address, attempt));
    for quote in
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(ask)).map(|worker| worker.join().unwrap()))
    {
        println!("{}", quote?);
    }
    println!("after {} retries", policy.counters()[Counter::Retries]);
    Ok(())
}

fn read_quote(address: SocketAddr, attempt: Attempt<'_>) -> io::Result<String> {
    let mut socket = TcpStream::connect(address)?;
    // Nothing can interrupt a thread, so the socket itself has to give up in time.
    socket.set_read_timeout(attempt.remaining())?;
    let mut quote = [0; 8];
    socket.read_exact(&mut quote)?;
    Ok(String::from_utf8_lossy(&quote).into_owned())
}

/// It hangs up on its first two clients.
fn start_upstream() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || listener.incoming().skip(2).try_for_each(|socket| socket?.write_all(b"EUR 1.09")));
    Ok(address)
}

#[test]
fn every_worker_gets_its_quote() {
    main().unwrap();
}
