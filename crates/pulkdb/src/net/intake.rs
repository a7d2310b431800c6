//! Large requests take turns, so that many at once do not pass the memory budget.

use std::sync::Arc;
use std::time::Duration;

use pulkdb_value::{Pool, Reservation};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Smaller requests never wait.
pub const LARGE_MESSAGE: usize = 1 << 20;
/// The requests ahead may be stalled, or waiting for this client's transaction.
const PATIENCE: Duration = Duration::from_secs(20);

/// A permit stands for a megabyte.
#[derive(Clone)]
pub struct Intake {
    permits: Arc<Semaphore>,
    pool: Arc<Pool>,
}

impl Intake {
    pub fn new(pool: &Arc<Pool>, bytes: usize) -> Self {
        Self { permits: Arc::new(Semaphore::new(bytes >> 20)), pool: pool.clone() }
    }

    pub fn seat(&self) -> Seat {
        Seat { permits: self.permits.clone(), permit: None, request: 0, reservation: self.pool.reserve() }
    }
}

/// The room that one connection has for its request and its reply.
pub struct Seat {
    permits: Arc<Semaphore>,
    permit: Option<OwnedSemaphorePermit>,
    request: usize,
    reservation: Reservation,
}

impl Seat {
    /// Waits for room for a request of this size.
    pub async fn admit(&mut self, bytes: usize) {
        if bytes > self.request.max(LARGE_MESSAGE) {
            self.leave();
            let turn = self.permits.clone().acquire_many_owned((bytes >> 20) as u32);
            self.permit = Box::pin(tokio::time::timeout(PATIENCE, turn)).await.ok().and_then(Result::ok);
            self.request = bytes;
            self.reservation.note(bytes);
        }
    }

    pub fn note_reply(&mut self, bytes: usize) {
        self.reservation.note(self.request + bytes);
    }

    pub fn leave(&mut self) {
        (self.permit, self.request) = (None, 0);
        self.reservation.note(0);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_large_request_waits_for_room_but_not_for_ever() {
        let pool = Pool::new(128 << 20);
        let (intake, start) = (Intake::new(&pool, 64 << 20), Instant::now());
        let [mut first, mut second, mut third] = [(); 3].map(|()| intake.seat());
        first.admit(40 << 20).await;
        second.admit(20 << 20).await;
        third.admit(LARGE_MESSAGE).await;
        assert_eq!((start.elapsed(), pool.held()), (Duration::ZERO, 60 << 20));
        third.admit(40 << 20).await;
        assert_eq!(start.elapsed(), PATIENCE);
        first.leave();
        second.admit(60 << 20).await;
        assert_eq!((start.elapsed(), pool.held()), (PATIENCE, 100 << 20));
    }
}
