//! A daemon that answers each request with as many bytes as it asks for, and clients for it.
//!
//!     tunnel-load daemon                      prints its port
//!     tunnel-load run PORT SECONDS BULK PINGS  that many streams of frames and of small round trips
//!     tunnel-load dial PORT SECONDS           a new connection for each round trip

use std::io::{Read, Result, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

/// A raw 1080p frame.
const FRAME_BYTES: usize = 1920 * 1080 * 4;
const SMALL_BYTES: usize = 64;
const READ_BYTES: usize = 256 * 1024;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = |index: usize| arguments[index].parse::<f64>().expect("a number");
    if arguments[0] == "daemon" {
        return daemon();
    }
    let (port, began) = (number(1) as u16, Instant::now());
    let end = began + Duration::from_secs_f64(number(2));
    let (frames, mut trips) = if arguments[0] == "dial" {
        (0, dial(port, end)?)
    } else {
        run(port, end, number(3) as usize, number(4) as usize)?
    };
    trips.sort();
    let percentile = |share: f64| {
        let index = ((trips.len() as f64 * share) as usize).min(trips.len().saturating_sub(1));
        trips.get(index).map_or(0.0, |trip| trip.as_secs_f64() * 1e6)
    };
    println!(
        r#"{{"bytes": {}, "seconds": {}, "p50": {}, "p99": {}, "max": {}}}"#,
        frames * FRAME_BYTES,
        began.elapsed().as_secs_f64(),
        percentile(0.5),
        percentile(0.99),
        percentile(1.0),
    );
    Ok(())
}

fn daemon() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?.port());
    let frame: &[u8] = vec![0x5a; FRAME_BYTES].leak();
    for stream in listener.incoming() {
        let mut stream = stream?;
        thread::spawn(move || -> Result<()> {
            stream.set_nodelay(true)?;
            let mut size = [0; 4];
            loop {
                stream.read_exact(&mut size)?;
                stream.write_all(&frame[..u32::from_be_bytes(size) as usize])?;
            }
        });
    }
    Ok(())
}

fn run(port: u16, end: Instant, bulk: usize, pings: usize) -> Result<(usize, Vec<Duration>)> {
    let start = |size| thread::spawn(move || repeat(port, size, end));
    let bulk: Vec<_> = (0..bulk).map(|_| start(FRAME_BYTES)).collect();
    let pings: Vec<_> = (0..pings).map(|_| start(SMALL_BYTES)).collect();
    let (mut frames, mut trips) = (0, Vec::new());
    for stream in bulk {
        frames += stream.join().expect("no panic")?.len();
    }
    for stream in pings {
        trips.extend(stream.join().expect("no panic")?);
    }
    Ok((frames, trips))
}

fn repeat(port: u16, size: usize, end: Instant) -> Result<Vec<Duration>> {
    let (mut stream, mut buffer, mut trips) = (connect(port)?, vec![0; READ_BYTES], Vec::new());
    while Instant::now() < end {
        let began = Instant::now();
        fetch(&mut stream, size, &mut buffer)?;
        trips.push(began.elapsed());
    }
    Ok(trips)
}

fn dial(port: u16, end: Instant) -> Result<Vec<Duration>> {
    let mut trips = Vec::new();
    while Instant::now() < end {
        let began = Instant::now();
        fetch(&mut connect(port)?, SMALL_BYTES, &mut [0; SMALL_BYTES])?;
        trips.push(began.elapsed());
        thread::sleep(Duration::from_millis(10));
    }
    Ok(trips)
}

fn connect(port: u16) -> Result<TcpStream> {
    let stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    Ok(stream)
}

fn fetch(stream: &mut TcpStream, size: usize, buffer: &mut [u8]) -> Result<()> {
    stream.write_all(&(size as u32).to_be_bytes())?;
    let mut left = size;
    while left > 0 {
        match stream.read(buffer)? {
            0 => return Err(std::io::ErrorKind::UnexpectedEof.into()),
            count => left -= count,
        }
    }
    Ok(())
}
