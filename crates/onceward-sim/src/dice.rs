//! The one source of chance in a run.

use std::time::Duration;

use parking_lot::Mutex;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

pub struct Dice(Mutex<ChaCha8Rng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Mutex::new(ChaCha8Rng::seed_from_u64(seed)))
    }

    pub fn any(&self) -> u64 {
        self.0.lock().next_u64()
    }

    /// Both ends included.
    pub fn between(&self, least: u64, most: u64) -> u64 {
        least + self.any() % (most - least + 1)
    }

    pub fn one_in(&self, times: u64) -> bool {
        self.any().is_multiple_of(times)
    }

    pub fn ms(&self, least: u64, most: u64) -> Duration {
        Duration::from_millis(self.between(least, most))
    }

    /// Often the limit itself, since that is where a guarantee breaks.
    pub fn up_to(&self, limit: Duration) -> Duration {
        if self.one_in(3) {
            limit
        } else {
            self.ms(0, limit.as_millis() as u64)
        }
    }

    pub fn pick<T: Clone>(&self, items: &[T]) -> Option<T> {
        items.get(self.any() as usize % items.len().max(1)).cloned()
    }

    pub fn of<T: Clone, const N: usize>(&self, items: [T; N]) -> T {
        items[self.any() as usize % N].clone()
    }
}
