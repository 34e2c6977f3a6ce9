//! Staying awake between the messages of a quick exchange.
//!
//! Waking an idle core costs many times more than relaying a small message. So while messages
//! follow each other closely, the thread polls for the next one and offers its core to whoever
//! else can run. On a busy machine there is no idle core to wake, and it soon gives up.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Messages this close together start the polling, and a silence this long ends it.
const GAP: Duration = Duration::from_micros(200);
/// Being kept off the core for about a time slice shows that it has other work. A shorter absence
/// may be only our own clients, each taking its reply.
const LONG_ABSENCE: Duration = Duration::from_micros(2500);
const REST: Duration = Duration::from_millis(500);

thread_local! {
    static LATEST: Cell<Option<Instant>> = const { Cell::new(None) };
    /// While polling, or in the rest that follows it on a busy machine.
    static IS_ENGAGED: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn note_message() {
    let now = Instant::now();
    let is_quick = LATEST.replace(Some(now)).is_some_and(|previous| now - previous < GAP);
    if is_quick && !IS_ENGAGED.replace(true) {
        tokio::spawn(poll_while_busy());
    }
}

async fn poll_while_busy() {
    let mut seen = None;
    while let Some(latest) = LATEST.get().filter(|latest| latest.elapsed() < GAP) {
        if seen.replace(latest) == Some(latest) {
            let left = Instant::now();
            std::thread::yield_now();
            if left.elapsed() > LONG_ABSENCE {
                tokio::time::sleep(REST).await;
                break;
            }
        }
        // With a task ready to run, the runtime checks its sockets without sleeping.
        tokio::task::yield_now().await;
    }
    IS_ENGAGED.set(false);
}
